// The Live view's headline figures.

import { link } from "./address.js";
import { h } from "./dom.js";
import { compact, count, money, percent, plural, range, ratio, seconds, share, times } from "./format.js";
import { tile } from "./parts.js";
import { costEach, estimate, latencyWithin, tokensEach } from "./totals.js";

const large = (amount) => (amount < 1e7 ? count(amount) : compact(amount));

function costTile({ total, currency }) {
  if (total.cost == null)
    return tile({ label: "Cost", value: money(null) }, [
      "Give your prices with ",
      h("code", "--completion-price"),
    ]);
  const unpriced = total.requests - total.priced;
  return tile(
    { label: "Cost", value: money(total.cost), unit: currency },
    total.priced > 0 && `${money(costEach(total, 1000), currency)} for 1,000 answers`,
    unpriced > 0 && `Without ${plural(unpriced, "request")} on models with no prices`,
  );
}

export function trafficTiles(traffic) {
  const { total, bounds } = traffic;
  const within = (quantile) => latencyWithin(total, bounds, quantile);
  return [
    tile(
      { label: "Answered", value: large(total.requests), unit: `of ${plural(total.all, "request")}` },
      `${large(total.all_prompt_tokens)} prompt tokens, over all their calls`,
    ),
    tile(
      {
        label: "Failed",
        value: large(total.failures),
        unit: total.failures > 0 && `or ${percent(total.failures / total.all)}`,
      },
      total.failures > 0 && h("a", { href: link("requests", { failed: true }) }, "See why"),
      total.abandoned > 0 && `The client left ${large(total.abandoned)} more before an answer`,
    ),
    tile(
      { label: "Completion tokens", value: large(total.completion_tokens + total.unanswered_tokens) },
      total.returned_tokens > 0 &&
        `${count(tokensEach(total))} for each answer, or ${times(total.completion_tokens / total.returned_tokens)} its reply's length`,
      total.cancelled_tokens > 0 && `${large(total.cancelled_tokens)} in cancelled samples`,
      total.audit_tokens > 0 && `${large(total.audit_tokens)} more on audits`,
    ),
    tile(
      {
        label: "Latency",
        value: seconds(ratio(total.seconds, total.requests)),
        unit: total.requests > 0 && "mean",
      },
      total.requests > 0 && `Of the answers, half ${within(0.5)}, and 95% ${within(0.95)}`,
    ),
    costTile(traffic),
  ];
}

/** Cascades and shadow mode audit whatever that option says. */
export const auditsOff = ({ cascades, shadow }) => [
  cascades.length || shadow != null
    ? "To audit routed votes too, add "
    : "Audits are off. Turn them on with ",
  h("code", "--audits 0.02"),
  ".",
];

export function qualityTiles({ total, auditShare, ...now }) {
  const [rated, audited] = [estimate(total.reward, total.feedback), estimate(total.agreement, total.audits)];
  return [
    tile(
      {
        label: "Accuracy from feedback",
        kind: "feedback",
        value: percent(rated?.value),
        unit: rated && range(rated, share),
      },
      rated
        ? `The mean reward of ${plural(total.feedback, "rated request")}.`
        : [
            "None yet. Post rewards to ",
            h("code", "/v1/feedback"),
            ", or rate an answer on its request's page.",
          ],
    ),
    tile(
      {
        label: "Agreement from audits",
        kind: "audit",
        value: percent(audited?.value),
        unit: audited && range(audited, share),
      },
      audited &&
        `In ${plural(total.audits, "audit")}, how often the other side gave the same answer: another vote, or the tiers that a request did not call. Either can be wrong.`,
      auditShare
        ? !audited &&
            `None yet. Up to ${percent(auditShare)} of requests get extra samples, to check their answers.`
        : auditsOff(now),
    ),
  ];
}
