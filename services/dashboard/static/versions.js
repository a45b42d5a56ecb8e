// Policy versions side by side, and an admin's buttons.

import { post } from "./api.js";
import { confirm } from "./confirm.js";
import { h } from "./dom.js";
import { amount, change, count, moment, money, percent, plural, points, range, share } from "./format.js";
import { button, clipped, field } from "./parts.js";
import { exported, numeric, tableOf, text, unshown } from "./table.js";
import { costEach, meanAgreement, meanReward, tokensEach } from "./totals.js";

const verdict = ({ evidence, note }) =>
  evidence
    ? h(evidence.no_worse ? "p" : "p.problem", h("strong", "The learner's verdict: "), evidence.verdict)
    : note && h("p", note);

/** Every effort is shown, since one of them alone can flatter a version that the learner refused. */
function heldOut({ evidence }) {
  const within = (interval, format) =>
    [format(interval.value), range(interval, format) && `(${range(interval, format)})`].join(" ").trim();
  const efforts = Object.entries(evidence.efforts).map(
    ([effort, { accuracy, spend }]) =>
      `${effort}, ${within(accuracy, points)} points and ${within(spend, change)} tokens`,
  );
  return `By effort, with 90% intervals: ${efforts.join("; ")}.`;
}

const promote = (body) => post("dashboard/api/promote", body);

function promotion(version, { serving, candidate }) {
  const ends = candidate && candidate !== version.name && ` That ends the trial of ${candidate}.`;
  return {
    verb: "Promote",
    content: [h("p", `Give all traffic, on every replica, to ${version.name}?`, ends), verdict(version)],
    send: () => promote({ version: version.name, expect: serving }),
  };
}

function trialOf(version, { serving, candidate }) {
  const input = h("input", { type: "number", min: 1, max: 99, step: "any", value: 10, required: true });
  const ends = candidate && candidate !== version.name && ` That ends the trial of ${candidate}.`;
  return {
    verb: "Start a trial",
    content: [
      h("p", `Give part of the traffic to ${version.name}, and the rest to ${serving}?`, ends),
      verdict(version),
      field("Its share, %", input),
    ],
    send: () => promote({ version: version.name, share: input.valueAsNumber / 100, expect: serving }),
  };
}

const rollback = ({ candidate, undoable, back }) => ({
  verb: candidate ? "End the trial" : "Roll back",
  content: h("p", `Take ${undoable} out of service, and give all traffic, on every replica, to ${back}?`),
  send: () => post("dashboard/api/rollback", { expect: undoable }),
});

const FEEDBACK = { true: "no worse", false: "worse", null: "too little to tell" };

/** Tiers' tokens differ in price, so the two sides are compared in cost. */
export function trialCard(results, { candidate, serving }, currency) {
  const sides = (label, value, show) =>
    ["candidate", "serving"].map((side) => numeric(`${label}, ${side}`, (row) => value(row[side]), show));
  const cost = (value, row) => (row.unit === "money" ? money(value, currency) : plural(value, "token"));
  return (
    results.length > 0 &&
    tableOf(
      {
        title: "The trial so far",
        note: `${candidate} beside ${serving}, since the trial began. Costs include audits and failures.`,
      },
      [
        text("Model", (row) => row.model, clipped),
        exported("Unit", (row) => (row.unit === "money" ? currency : row.unit)),
        sides("Answered", (side) => side.requests, count),
        sides("Cost each", (side) => side.cost, cost),
        numeric(
          "Change in cost",
          (row) => (row.serving.cost ? row.candidate.cost / row.serving.cost - 1 : null),
          change,
        ),
        unshown(sides("Feedback accuracy", (side) => side.reward, percent)),
        text("By feedback", (row) => FEEDBACK[row.no_worse]),
      ],
      results,
    )
  );
}

export function versionsCard(releases, done) {
  const { versions, admin, undoable, held, trial, currency } = releases;
  const action = (make, name) => {
    const { verb } = make();
    return button(verb, () => confirm(make(), done), {
      class: "quiet",
      "aria-label": name && `${verb}: ${name}`,
    });
  };
  const actions = (_, row) =>
    row.state !== "serving" &&
    h(
      ".controls",
      [trialOf, promotion].map((make) => action(() => make(row, releases), row.name)),
    );
  const notes = [
    "Traffic is over 30 days. Versions met different requests, unless they shared the traffic in a trial.",
    held && "A rollback stands, so the learner promotes nothing.",
    !admin && "Trials, promotion and rolling back need an admin's key.",
  ];
  const traffic = (figure) => (row) => row.traffic && figure(row.traffic);
  return tableOf(
    {
      title: "Policy versions",
      note: notes.filter(Boolean).join(" "),
      controls: admin && undoable && action(() => rollback(releases)),
      empty: h("p.note", "The store has not answered yet. Reload in a moment."),
      detail: (row) => verdict(row) && [verdict(row), row.evidence && h("p.note", heldOut(row))],
    },
    [
      text("Version", (row) => row.name, clipped),
      text(
        "State",
        (row) => row.state,
        (state) => (state === "candidate" ? `on trial, ${share(trial)}` : state),
      ),
      text(
        "Added (UTC)",
        (row) => moment(row.time),
        (time) => time.slice(0, 16),
      ),
      exported("Source", (row) => row.source),
      numeric(
        "Answered",
        traffic((total) => total.requests),
        count,
      ),
      numeric(
        "Failed",
        traffic((total) => total.failures),
        count,
      ),
      numeric("Tokens each", traffic(tokensEach), count),
      versions.some((row) => row.traffic?.priced) &&
        numeric(
          `${currency} for 1,000`,
          traffic((total) => costEach(total, 1000)),
          amount,
        ),
      numeric("Feedback accuracy", traffic(meanReward), percent),
      numeric("Audit agreement", traffic(meanAgreement), percent),
      exported("Verdict", (row) => row.evidence?.verdict ?? row.note),
      exported("Held out", (row) => row.evidence && heldOut(row)),
      admin && { label: "Action", show: actions, numeric: true },
    ],
    versions,
    (row) => row.state === "serving",
  );
}
