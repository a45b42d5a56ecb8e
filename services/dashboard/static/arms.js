// The bandit: what it has learned of each task against the frozen policy, and each of its arms.

import { chart, plain } from "./chart.js";
import { h } from "./dom.js";
import { change, count, finePoints, hundredths, percent, points } from "./format.js";
import { chip, colour, colourOf } from "./palette.js";
import { clipped, short } from "./parts.js";
import { exported, numeric, ranged, tableOf, text, unshown } from "./table.js";

const Z = 1.96;

const gain = ({ utility, error }) => ({
  value: utility,
  low: utility - Z * error,
  high: utility + Z * error,
});
const moved = ({ arms }) => 1 - arms[0].share;

export const taskName = ({ task, model, key }) =>
  `${task || "any task"} (model ${model}${key && `, key ${key}`})`;

function verdict({ report }) {
  const { low, high } = gain(report.learned);
  if (moved(report) < 1e-9) return "same as frozen";
  return low > 0 ? "better" : high < 0 ? "worse, as it explores" : "no clear difference";
}

export function tasksCard(tasks, chosen, effort) {
  const key = text("Key", (row) => row.key, short);
  return tableOf(
    {
      title: "Learned against frozen",
      note: `The bandit moves a task to another depth of voting, when feedback or audits show that to pay. Frozen is the policy with no such learning. Net gain is accuracy less the price of tokens and latency. All are the bandit's own estimates at effort ${effort}, with 95% intervals, and older requests count for less.`,
    },
    [
      text("Task", (row) => row.task || "(any task)", clipped),
      text("Model", (row) => row.model, short),
      new Set(tasks.map((row) => row.key)).size > 1 ? key : unshown(key),
      numeric("Requests", (row) => row.report.requests, count),
      numeric("Rated", (row) => row.report.rewards, count),
      numeric("Audited", (row) => row.report.audits, count),
      numeric("On other arms", (row) => moved(row.report), percent),
      numeric("Accuracy, points", (row) => row.report.learned.accuracy, points),
      numeric("Tokens", ({ report }) => report.learned.tokens / report.arms[0].tokens - 1, change),
      ranged("Net gain, points", (row) => gain(row.report.learned), finePoints),
      text("Learned is", verdict),
    ],
    tasks,
    (row) => tasks.length > 1 && row === chosen,
  );
}

/** `auto:times=4` is the policy at four times its price for a sample. */
function meaning({ arm }) {
  const factor = arm.match(/^auto:times=(.+)$/)?.[1];
  return arm === "auto"
    ? "the frozen policy"
    : factor
      ? `${factor < 1 ? "more" : "fewer"} samples`
      : "a fixed strategy";
}

const armsFigure = (arms) => (width) => ({
  data: [
    {
      mode: "markers",
      x: arms.map((arm) => 100 * arm.utility),
      y: arms.map((arm) => plain(arm.arm)),
      // Hollow, as estimates are everywhere.
      marker: {
        symbol: "circle",
        size: 10,
        color: colour("card"),
        line: { width: 2.5, color: arms.map((arm) => colourOf(arm.arm)) },
      },
      error_x: {
        array: arms.map((arm) => 100 * Z * arm.error),
        color: colour("edge"),
        thickness: 1,
        width: 3,
      },
      hovertemplate: "%{y}: %{x:+.2f} points<extra></extra>",
    },
  ],
  layout: {
    height: 70 + 33 * arms.length,
    showlegend: false,
    xaxis: { title: "Net gain, points", zeroline: true, zerolinecolor: colour("edge") },
    yaxis: {
      type: "category",
      autorange: "reversed",
      ticksuffix: " ",
      tickfont: { size: width < 420 ? 10 : 12 },
    },
  },
});

export function armCards(task, choice) {
  const { arms } = task.report;
  const plot = chart({
    title: "Each arm against frozen",
    note: `For ${taskName(task)}. Estimates, with 95% intervals.`,
    height: 70 + 33 * arms.length,
  });
  plot.draw(armsFigure(arms));
  const list = tableOf(
    { title: "Arms", note: "The ways of answering that the bandit chooses among.", controls: choice },
    [
      exported("Task", () => taskName(task)),
      text(
        "Arm",
        (arm) => arm.arm,
        (name) => chip(name),
      ),
      text("Means", meaning),
      numeric("Share", (arm) => arm.share, percent),
      { ...numeric("Samples", (arm) => arm.tokens, hundredths), name: "Tokens, in typical samples" },
      unshown(numeric("Accuracy, points", (arm) => arm.accuracy, points)),
      ranged("Net gain, points", gain, points),
    ],
    arms,
  );
  return h(".columns.wide-left", list, plot.node);
}
