// A logged request as a row of a table.

import { h } from "./dom.js";
import { NONE, amount, count, hundredths, moment, percent, seconds, utc } from "./format.js";
import { chip } from "./palette.js";
import { clipped, short } from "./parts.js";
import { exported, numeric, text, unshown } from "./table.js";

export const addressOf = (id) => `#requests/${encodeURIComponent(id)}`;

/** Completions and embeddings pass through, and no strategy has a say in them. */
export const isRouted = (row) => row.endpoint === "chat";

const status = (_, row) =>
  ({ answered: "answered", abandoned: "client left", failed: h("span.problem", `failed, ${row.status}`) })[
    row.outcome
  ];

/** A row's words go below its figures, where they cannot push any off the screen. */
export const words = ({ prompt, answer, error }) =>
  (prompt != null || answer != null || error) && [
    h(".exchange", prompt != null && clipped(prompt), answer != null && clipped(`→ ${answer}`)),
    error && h("span.note.problem", error),
  ];

/** A column that says the same of every row is left to the file. */
export function columns(rows, currency) {
  const ifAny = (column) => (rows.some((row) => column.value(row) != null) ? column : unshown(column));
  const ifVarious = (column) => (new Set(rows.map(column.value)).size > 1 ? column : unshown(column));
  return [
    text(
      "Time (UTC)",
      (row) => utc(row.time),
      (_, row) => h("a", { href: addressOf(row.id) }, moment(row.time).slice(5)),
    ),
    exported("Id", (row) => row.id),
    text("Status", (row) => row.outcome, status),
    exported("HTTP status", (row) => row.status),
    exported("Error", (row) => row.error),
    exported("Warnings", (row) => row.warnings.join(" ")),
    exported("Prompt", (row) => row.prompt),
    exported("Answer", (row) => row.answer),
    ifAny(text("Task", (row) => row.task, short)),
    ifVarious(text("Model", (row) => row.model, short)),
    ifVarious(text("Key", (row) => row.key, short)),
    exported("Endpoint", (row) => row.endpoint),
    exported("Policy", (row) => row.policy),
    text("Asked for", (row) => (isRouted(row) ? row.requested : row.endpoint)),
    exported("Effort", (row) => row.effort),
    exported("Match", (row) => row.match),
    text(
      "Ran",
      (row) => (isRouted(row) ? row.strategy : null),
      (name) => (name ? chip(name) : NONE),
    ),
    ifAny(text("Tier", (row) => row.tier, short)),
    exported("Reason", (row) => row.reason),
    exported("Difficulty", (row) => row.difficulty),
    ifAny(numeric("Confidence", (row) => row.confidence, percent)),
    numeric("Calls", (row) => row.started, count),
    exported("Prompt tokens", (row) => row.prompt_tokens),
    numeric("Tokens", (row) => row.tokens, count),
    ifAny(numeric(`Cost, ${currency}`, (row) => row.cost, amount)),
    { ...numeric("Latency", (row) => row.seconds, seconds), name: "Latency, seconds" },
    ifAny(numeric("Reward", (row) => row.reward, hundredths)),
    exported("Audit agreement", (row) => row.agreement),
  ];
}
