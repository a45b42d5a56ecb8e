// What a task's audits and events show, as tables.

import { h } from "./dom.js";
import { moment, percent, plural } from "./format.js";
import { wrapped } from "./parts.js";
import { exported, numeric, ranged, tableOf, text } from "./table.js";

const byTier = ([first]) => [
  ranged("As routed", (row) => row.routed, percent),
  Object.keys(first.tiers).map((tier) => ranged(`${tier} alone`, (row) => row.tiers[tier], percent)),
];

const source = ({ audits, since, unnamed }) =>
  `From the latest ${plural(audits, "audit")}, since ${moment(since).slice(0, 16)} UTC.` +
  (unnamed ? " Names that no schema lists are shown only with --keep-text." : "");

export const recallTable = (findings) =>
  findings.answers.length > 0 &&
  tableOf(
    {
      title: "Recall for each answer",
      note: `Where the reference gave an answer, how often others gave it too. ${source(findings)}`,
    },
    [
      text("Answer", (row) => row.name, wrapped),
      numeric("Requests", (row) => row.share, percent),
      exported("Audits", (row) => row.audits),
      byTier(findings.answers),
    ],
    findings.answers,
  );

export const fieldsTable = (findings) =>
  findings.fields.length > 0 &&
  tableOf(
    {
      title: "Fields that disagree",
      note: `The share of replies in which a field is not the reference's. ${source(findings)}`,
    },
    [text("Field", (row) => row.name, wrapped), byTier(findings.fields)],
    findings.fields,
  );

export const eventsTable = (events) =>
  tableOf(
    { title: "Events", note: "The latest first.", empty: h("p.note", "None yet."), most: 6 },
    [
      text(
        "Time (UTC)",
        (event) => moment(event.time),
        (time) => time.slice(5, 16),
      ),
      exported("Change", (event) => event.change),
      text(
        "Event",
        (event) => event.text,
        (words, event) => h(event.incident ? "span.wrap.problem" : "span.wrap", words),
      ),
    ],
    events,
  );
