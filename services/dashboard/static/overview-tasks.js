// The report's tasks of one mode and one unit of cost: their sums, and a row for each.

import { shorten } from "./calls.js";
import { h } from "./dom.js";
import { amount, count, money, percent, plural, range, times } from "./format.js";
import { short, tile } from "./parts.js";
import { exported, numeric, ranged, tableOf, text, unshown } from "./table.js";
import { taskLink } from "./task-link.js";

const WORDS = {
  serving: {
    title: "Routed",
    saved: "Saved",
    dearer: "Cost against the reference",
    changed: "Answers changed",
  },
  shadow: {
    title: "In shadow mode",
    saved: "Would save",
    dearer: "Would cost, against the reference",
    changed: "Answers that would change",
  },
};

/** A negative saving reads better as a multiple of the reference's cost. */
const multiple = ({ value, low, high }) => ({ value: 1 - value, low: 1 - high, high: 1 - low });

function tiles({ mode, sum, rows }, cost) {
  const words = WORDS[mode];
  const coverage = (tasks) =>
    tasks < rows.length && `Known for ${count(tasks)} of ${plural(rows.length, "task")}.`;
  const figure = (label, interval, format) => ({
    label,
    value: interval ? format(interval.value) : "Not measured",
    unit: interval && range(interval, format),
  });
  const dearer = sum.saving?.value < 0;
  const difference = cost(Math.abs(sum.saving?.value * sum.reference_cost));
  return h(
    ".tiles.headline",
    tile(
      dearer ? figure(words.dearer, multiple(sum.saving), times) : figure(words.saved, sum.saving, percent),
      sum.saving
        ? `${difference} ${dearer ? "more" : "less"} than the reference's ${cost(sum.reference_cost)}.`
        : "No request has shown yet what the reference costs beside routing.",
      sum.saving && coverage(sum.saving_tasks),
    ),
    tile(
      sum.changed && sum.changed_vague
        ? { label: words.changed, value: range(sum.changed, percent) }
        : figure(words.changed, sum.changed, percent),
      sum.changed
        ? "They differ from the reference's answers, and may be better or worse."
        : "No answer has been compared with the reference's yet.",
      sum.changed && coverage(sum.changed_tasks),
    ),
    tile(
      { label: "Spent", value: cost(sum.spent), unit: `on ${plural(sum.requests, "request")}` },
      sum.checking > 0 && `${cost(sum.checking)} of it on audits, after the replies.`,
      sum.failed > 0 && h("span.problem", `${count(sum.failed)} of the requests failed.`),
    ),
  );
}

const taskCell = (task, row) =>
  row.rest
    ? task
    : [taskLink(row), row.label && h("small.name", task), row.pin && h("small.name", `pinned to ${row.pin}`)];

function savingColumn(label) {
  const [column, ...ends] = ranged(label, (row) => row.saving, percent);
  const show = (value, row) => {
    if (!(value < 0)) return column.show(value, row);
    const dearer = multiple(row.saving);
    return [`costs ${times(dearer.value)}`, h("small", range(dearer, times))];
  };
  return [{ ...column, show }, ...ends];
}

/** The middle of a very wide range says nothing. */
function changedColumn(label) {
  const [column, ...ends] = ranged(label, (row) => row.changed, percent);
  const show = (value, row) =>
    row.changed && row.changed_vague ? range(row.changed, percent) : column.show(value, row);
  return [{ ...column, show }, ...ends];
}

function columns({ mode, unit, rows }, currency) {
  const [name, format] = unit === "money" ? [currency, amount] : ["tokens", count];
  const accuracy = [
    ranged("Accuracy", (row) => row.accuracy, percent),
    ranged("Reference's accuracy", (row) => row.reference_accuracy, percent),
  ];
  const key = text("Key", (row) => row.key, short);
  return [
    text("Task", (row) => row.task, taskCell),
    exported("Name", (row) => row.label),
    exported("Pinned to", (row) => row.pin),
    text("Model", (row) => row.model, short),
    new Set(rows.map((row) => row.key)).size > 1 ? key : unshown(key),
    exported("Mode", (row) => row.mode),
    exported("Reference", (row) => row.reference),
    numeric(
      "Requests",
      (row) => row.requests,
      (requests, row) => [
        count(requests),
        row.failed > 0 && h("small.problem", `${count(row.failed)} failed`),
        row.incidents > 0 && h("small.problem", plural(row.incidents, "incident")),
      ],
    ),
    exported("Failed", (row) => row.failed),
    exported("Incidents", (row) => row.incidents),
    numeric(`Spent, ${name}`, (row) => row.spent, format),
    exported(`On audits, ${name}`, (row) => row.checking),
    ranged(`Reference, ${name}`, (row) => row.reference_cost, format),
    savingColumn(WORDS[mode].saved),
    changedColumn(WORDS[mode].changed),
    rows.some((row) => row.rated) ? accuracy : unshown(...accuracy),
    exported("Rated", (row) => row.rated),
    exported("Evidence", (row) => row.evidence),
    exported("Next", (row) => row.advice),
  ];
}

function accuracyOf({ rated, accuracy, reference_accuracy }) {
  const within = (own) => (own ? `${percent(own.value)} (${range(own, percent)})` : "not measured");
  return (
    rated > 0 &&
    h(
      "p",
      h("strong", "Accuracy: "),
      `${within(accuracy)}; the reference's is ${within(reference_accuracy)}.`,
    )
  );
}

const detail = (row) => [
  row.advice && h("p", h("strong", "Next: "), row.advice),
  h("p.note", `Reference: ${row.reference}. ${row.evidence}`),
  row.example && h("p.note", `Its latest prompt: “${shorten(row.example, 150)}”`),
];

/** A group's title and tiles, and then what `below` makes of its title and rows. */
function section(group, groups, { currency, shadow }, below) {
  const past = group.mode === "shadow" && shadow == null;
  const priced = group.unit === "money";
  const title = [
    past ? "Before the switch, in shadow mode" : WORDS[group.mode].title,
    !priced && groups.some((other) => other.unit === "money") && "with no prices",
  ]
    .filter(Boolean)
    .join(", ");
  const rows = past ? group.rows.map((row) => ({ ...row, advice: null })) : group.rows;
  const cost = (value) => (priced ? money(value, currency) : plural(value, "token"));
  return h(
    "section.stack.stacked",
    { role: "group", "aria-label": title },
    h("h2.section", title),
    tiles(group, cost),
    below(title, rows),
  );
}

export function taskGroup(group, groups, now) {
  const note = [
    "A task is one prompt template, or the name that a client gives. Rare prompts share the task “other”.",
    group.unit !== "money" &&
      "Cost is in completion tokens. For money, serve with --prompt-price and --completion-price.",
  ]
    .filter(Boolean)
    .join(" ");
  return section(group, groups, now, (title, rows) =>
    tableOf({ title: `${title}: by task`, note, detail }, columns(group, now.currency), rows),
  );
}

/** For a group of one task. */
export const taskFigures = (group, groups, now) =>
  section(group, groups, now, (_, [row]) => h("div", accuracyOf(row), detail(row)));
