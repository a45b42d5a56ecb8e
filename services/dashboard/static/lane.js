// One side of the Playground: a request, drawn as it runs.

import { events, get } from "./api.js";
import { callsOf, tokensOf, waitOf } from "./calls.js";
import { chart } from "./chart.js";
import { fill, h } from "./dom.js";
import { count, money, percent, seconds } from "./format.js";
import { clipped, figures, state } from "./parts.js";
import { rating } from "./rating.js";
import { addressOf } from "./request-rows.js";
import { decisions, timelineFigure } from "./timeline.js";
import { treeCard } from "./tree.js";

const STOPPED = { word: "Stopped", message: "Stopped before an answer." };

/** `onframe` is told of each change, since both lanes are drawn to one scale. */
export function lane({ title, strategy }, currency, onframe) {
  const status = h("span.note", { role: "status" });
  const timeline = chart({
    title,
    empty: state("Waiting for the first call", "The engine may be busy."),
    height: 160,
    controls: status,
  });
  const [summary, ending, notes, tree] = [h("div"), h(".texts"), h("div"), h(".stack")];
  timeline.node.querySelector(".plot").before(summary);
  timeline.node.append(notes, ending);
  let [frame, calls, broken] = [{ calls: [], notes: [] }, [], null];

  function show(next) {
    [frame, calls] = [next, callsOf(next)];
    const { answer, confidence, tier, cost, reason } = frame.receipt ?? {};
    fill(
      summary,
      figures(
        ["Answer", clipped(answer)],
        ["Confidence", percent(confidence)],
        tier && ["Tier", clipped(tier)],
        ["Tokens", count(frame.receipt?.total_tokens ?? tokensOf(calls))],
        cost != null && [`Cost, ${currency}`, money(cost)],
        ["Calls", count(calls.length)],
        ["Time", seconds(frame.seconds)],
      ),
    );
    fill(notes, calls.length > 0 && [h("h3", "Decisions"), decisions({ calls, notes: frame.notes, reason })]);
    fill(tree, treeCard(calls));
    onframe();
  }

  function breakOff(how) {
    broken = how;
    show({
      ...frame,
      calls: frame.calls.map((call) => (call.end === "running" ? { ...call, end: "cancelled" } : call)),
    });
    fill(status, how.word);
    fill(ending, h("p.problem", { role: "alert" }, how.message));
    if (!calls.length) fill(timeline.node, h("h2", title), ending);
  }

  function finish(reward) {
    fill(status, "Done");
    fill(
      ending,
      frame.receipt.warnings?.map((warning) => h("p.banner.caution", warning)),
      h("h3", "Reply"),
      h("pre", { tabindex: 0 }, frame.content),
      rating(frame.id, reward),
      h("a", { href: addressOf(frame.id) }, "Open this request"),
    );
  }

  async function run(body, signal) {
    fill(status, "Running…");
    try {
      for await (const next of events("dashboard/api/race", body, signal)) {
        if (next.calls) show(next);
        if (next.error) throw new Error(next.error.message);
      }
      if (!frame.receipt) throw new Error("The connection closed before the answer. Ask again.");
    } catch (error) {
      return breakOff(signal.aborted ? STOPPED : { word: "Failed", message: error.message });
    }
    finish();
  }

  /** Show again what `saved` gave. Its rating may have changed since, and the log may have dropped it. */
  function restore(kept, signal) {
    show(kept.frame);
    if (!frame.receipt) return breakOff(kept.broken ?? STOPPED);
    finish(
      get("request", signal, { id: frame.id }).then(
        (entry) => entry.reward,
        () => null,
      ),
    );
  }

  return {
    node: h(".stack.lane", { role: "group", "aria-label": title }, timeline.node, tree),
    run,
    restore,
    saved: () => ({ title, strategy, frame, broken }),
    receipt: () => frame.receipt,
    wait: () => waitOf(calls),
    draw: (span) =>
      timeline.draw(
        calls.length > 0 && ((width) => timelineFigure({ calls, notes: frame.notes, strategy, span }, width)),
      ),
  };
}
