// The router's and the engines' load at this moment.

import { fill, h } from "./dom.js";
import { count, hundredths, plural, share } from "./format.js";
import { card, clipped, figures } from "./parts.js";
import { numeric, table, text } from "./table.js";

export function loadCards() {
  const summary = h("div");
  const engines = table({
    title: "Engines",
    note: "Waiting and Cache are known only for an engine that exports its load, as vLLM does.",
    empty: h("p.note", "An admin's key shows each engine."),
  });
  const note =
    "Pressure is how far load holds back extra samples: at 100%, every request takes one. The price is the points of accuracy that one more sample must buy.";

  function draw(now) {
    const price = (knob) => hundredths(100 * knob.price);
    const moved = price(now.knob) !== price(now.base_knob);
    fill(
      summary,
      figures(
        [
          "Running",
          [count(now.running), now.replicas > 1 && h("small", ` on ${plural(now.replicas, "replica")}`)],
        ],
        ["Queued", count(now.queued)],
        ["Pressure", share(now.pressure)],
        ["Price", [price(now.knob), moved && h("small", ` from ${price(now.base_knob)}`)]],
      ),
      now.refused > 0 &&
        h(
          "p.problem",
          `This process has turned away ${plural(now.refused, "request")} since it started, for load or a quota. They are not in the log.`,
        ),
    );
    engines.draw(
      [
        text("Engine", (engine) => engine.name, clipped),
        text("Reachable", (engine) => (engine.up ? "yes" : "no")),
        numeric("Running", (engine) => engine.running ?? engine.calls, count),
        numeric("Waiting", (engine) => engine.waiting, count),
        numeric("Capacity", (engine) => engine.capacity, count),
        numeric("Cache", (engine) => engine.cache, share),
      ],
      now.engines,
    );
  }
  return { node: h(".columns.wide-right", card({ title: "Now", note }, summary), engines.node), draw };
}
