// One request's figures: how it ended, what it cost, and how it was routed.

import { waitOf } from "./calls.js";
import { h } from "./dom.js";
import { NONE, count, hundredths, money, percent, plural, seconds, share, times } from "./format.js";
import { chip } from "./palette.js";
import { card, clipped, facts, tile } from "./parts.js";
import { isRouted } from "./request-rows.js";
import { taskLink } from "./task-link.js";

const BASES = {
  labels: "The chance that the answer is right, going by labels or feedback",
  agreement: "The chance that a much larger vote would agree",
};
const basis = ({ confidence_basis: own, tier, tiers }) =>
  own === "agreement" && tier && tier !== tiers.at(-1).name
    ? "The chance that the last tier would agree"
    : BASES[own];

export const troubles = ({ outcome, status, error, warnings }) => [
  outcome === "failed" &&
    h("p.banner.alarm", { role: "alert" }, h("strong", `It failed with status ${status}. `), error),
  outcome === "abandoned" && h("p.banner.caution", "The client left before there was an answer."),
  warnings.map((warning) => h("p.banner.caution", h("strong", "Warning: "), warning)),
];

const HEADLINE_CHARACTERS = 24;

/** A long one, such as a tool call, is no headline. */
const answerOf = (answer) =>
  answer?.length > HEADLINE_CHARACTERS ? h("code.long", { title: answer }, answer) : clipped(answer);

function answerTile(calls) {
  const returned = calls.find((call) => call.returned);
  const votes = calls.filter((call) => call.answer != null && call.answer === returned?.answer);
  return tile(
    { label: "Answer", value: answerOf(returned?.answer) },
    !returned
      ? "There was no reply"
      : votes.length
        ? `Given by ${count(votes.length)} of ${plural(calls.length, "call")}`
        : "The reply has none that can be compared",
  );
}

export function feedbackTile({ reward, graded, right }) {
  const how = graded
    ? ["Against the right answer", right != null && `, ${right}`]
    : "The reward, from 0 to 1";
  return tile(
    { label: "Feedback", kind: "feedback", value: hundredths(reward) },
    reward == null ? "Not rated" : how,
  );
}

export function tiles(entry, calls, currency) {
  const [routed, priced] = [isRouted(entry), entry.cost != null];
  const spent = priced ? entry.cost : entry.tokens;
  const reference =
    entry.reference_cost > 0 && `${times(spent / entry.reference_cost)} what the reference would cost`;
  return [
    routed && answerTile(calls),
    routed &&
      tile(
        { label: "Confidence", value: percent(entry.confidence) },
        entry.confidence != null && basis(entry),
      ),
    priced && tile({ label: "Cost", value: money(entry.cost), unit: currency }, reference),
    tile(
      { label: "Completion tokens", value: count(entry.tokens) },
      entry.cancelled_tokens > 0 && `${count(entry.cancelled_tokens)} in cancelled samples`,
      !priced && reference,
    ),
    tile(
      { label: "Latency", value: seconds(entry.seconds) },
      routed && `${plural(waitOf(calls), "token")}, one after another`,
    ),
  ];
}

function auditFinding({ agreement, audit, tiers, in_shadow }) {
  if (agreement == null) return "No verdict";
  const vote = in_shadow ? "The router's vote" : "A larger vote";
  if (!tiers.length) return `${vote} ${agreement >= 0.5 ? "agreed" : "differed"}`;
  const differing = new Set(audit.replies.filter((reply) => reply.changed).map((reply) => reply.tier));
  return differing.size ? `${[...differing].join(", ")} differed from the reference` : "The tiers agreed";
}

/** What a shadow run's audit spent is on the card for shadow mode. */
function auditFact(entry, currency) {
  if (!entry.audit) return null;
  const { tokens, cost } = entry.audit;
  const spent = entry.cost == null ? plural(tokens, "more token") : `${money(cost, currency)} more`;
  return ["Audit", [auditFinding(entry), !entry.in_shadow && `, for ${spent}`]];
}

export function routingCard({ draw, task, model, ...entry }, currency) {
  const routed = isRouted(entry);
  const automatic = entry.requested === "auto";
  return card(
    { title: "Routing" },
    facts(
      routed ? ["Asked for", entry.requested ?? NONE] : ["Endpoint", `${entry.endpoint}, passed through`],
      automatic && (entry.match ? ["Matches", `a vote of ${entry.match}`] : ["Effort", entry.effort]),
      routed && ["Ran", chip(entry.strategy)],
      entry.tier && ["Tier that replied", entry.tier],
      task && ["Task", taskLink({ task, model, key: entry.key })],
      entry.fingerprint && ["Template, still rare", entry.fingerprint],
      routed && ["Difficulty", share(entry.difficulty)],
      ["Model", model],
      entry.policy && ["Policy", entry.policy],
      ["Key", entry.key],
      draw && ["Bandit's arm", `${draw.arm}, with a chance of ${share(draw.shares[draw.arm])}`],
      entry.control && ["Rollout group", "Control: one sample"],
      ["Prompt tokens", count(entry.prompt_tokens)],
      auditFact(entry, currency),
    ),
  );
}

export function shadowCard({ in_shadow, shadow, cost }, currency) {
  if (!in_shadow) return null;
  const spend = (value) => (cost == null ? plural(value, "token") : money(value, currency));
  const answer = { true: "would differ", false: "would be the same", null: "cannot be compared" };
  return card(
    { title: "Shadow mode", note: "The client got the reference's reply." },
    shadow
      ? facts(
          ["Routing would cost", spend(shadow.cost)],
          ["Its answer", answer[shadow.changed]],
          ["Finding that out cost", spend(shadow.spent)],
        )
      : h("p.note", "This request was not audited."),
  );
}
