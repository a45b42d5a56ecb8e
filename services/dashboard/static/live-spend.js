// Spend, by time, task, key, model, endpoint, policy or rollout group.

import { amount, count, day, moment, percent } from "./format.js";
import { clipped, picker } from "./parts.js";
import { exported, numeric, table, text } from "./table.js";
import { meanAgreement, meanReward, tokensEach } from "./totals.js";

const GROUPS = {
  start: "Time",
  task: "Task",
  key: "Key",
  model: "Model",
  endpoint: "Endpoint",
  policy: "Policy",
  control: "Rollout group",
};

function name(group, { by, step }) {
  if (group === null) return "(completions and embeddings)";
  if (by === "start") return step < 86400 ? moment(group).slice(0, 16) : day(group);
  if (by === "control") return group ? "Control: one sample" : "Routed";
  return group || "(not logged)";
}

export function spendTable(onchange) {
  const by = picker({ label: "By", name: "by", options: Object.entries(GROUPS), usual: "start" }, onchange);
  const made = table({
    title: "Spend",
    note: "Cost is all that was paid for, with failed requests and audits. Tokens each are those of an answered request.",
    controls: by.node,
  });

  function draw(traffic) {
    const label =
      traffic.by === "start" ? `${traffic.step < 86400 ? "Time" : "Day"} (UTC)` : GROUPS[traffic.by];
    made.draw(
      [
        text(label, (row) => name(row.group, traffic), clipped),
        numeric("Answered", (row) => row.requests, count),
        numeric("Failed", (row) => row.failures, count),
        exported("Abandoned", (row) => row.abandoned),
        numeric("Prompt tokens", (row) => row.all_prompt_tokens + row.unanswered_prompt_tokens, count),
        numeric("Completion tokens", (row) => row.completion_tokens + row.unanswered_tokens, count),
        exported("Cancelled tokens", (row) => row.cancelled_tokens),
        numeric("Audit tokens", (row) => row.audit_tokens, count),
        numeric("Tokens each", tokensEach, count),
        traffic.total.cost != null && numeric(`Cost, ${traffic.currency}`, (row) => row.cost, amount),
        numeric("Feedback accuracy", meanReward, percent),
        exported("Rated", (row) => row.feedback),
        numeric("Audit agreement", meanAgreement, percent),
        exported("Audited", (row) => row.audits),
      ],
      traffic.spend,
    );
  }
  return { node: made.node, by, draw };
}
