// The Frontier of a running router, which follows its policy, its settings and its load.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { count, plural, share } from "./format.js";
import { frontier } from "./frontier.js";
import { keepCurrent, onChange } from "./refresh.js";
import { tokensEach } from "./totals.js";

/** What was really served, to set beside what the curves promise. */
function measured({ total, mix }) {
  const requests = (rows) => rows.reduce((sum, row) => sum + row.requests, 0);
  const chosen = mix.filter((row) => row.requested === "auto");
  const single = requests(chosen.filter((row) => row.strategy === "single"));
  return [
    "These curves come from recorded questions, and not from your traffic. ",
    !total.requests
      ? "No request was answered in the last hour. "
      : `In the last hour you had ${plural(total.requests, "answer")}, of ${count(tokensEach(total))} tokens each. `,
    chosen.length > 0 &&
      `Where the choice was left to the router, it took one sample on ${share(single / requests(chosen))} of requests. `,
    h("a", { href: "#overview" }, "See what it did for your tasks"),
  ];
}

export async function servedFrontier({ signal }) {
  const [body, traffic] = [h(".stack"), h("p.banner")];
  let curves;
  const draw = onChange((now) => fill(body, frontier(curves, now, traffic)));
  const current = await keepCurrent({
    signal,
    seconds: 5,
    async read() {
      const both = await Promise.all([get("now", signal), get("traffic", signal, { period: "hour" })]);
      if (curves?.policy !== both[0].policy) curves = await get("frontier", signal);
      return both;
    },
    draw([{ knob, running, queued, replicas, engines, refused, failing, pressure, ...settings }, totals]) {
      fill(traffic, measured(totals));
      // Figures that move all the time are left out, so that the view is drawn again only if it would differ.
      draw({ ...settings, pressure: Math.sign(pressure), billed_alike: curves.billed_alike });
    },
  });
  return [current.warning, body];
}
