// The figures behind the frontier.

import { isCascade, measureOf, optionsOf, pointsOf, rivalOf, sliceName } from "./curves.js";
import { h } from "./dom.js";
import { amount, count, finePoints, hundredths, percent, points, share, times } from "./format.js";
import { chip } from "./palette.js";
import { clipped } from "./parts.js";
import { exported, numeric, ranged, tableOf, text, unshown } from "./table.js";

const strategy = text(
  "Strategy",
  (row) => row.strategy,
  (name) => chip(name),
);

const cost = ({ evaluation, axes: [axis] }, pick) =>
  evaluation.currency &&
  numeric(`Cost of 1,000, ${evaluation.currency}`, (row) => axis.of(pick(row)), amount);

function tiers(view) {
  const { slice, evaluation } = view;
  const alone = (tier) => pointsOf(slice, "tier").find((point) => point.setting === tier.name);
  const verdicts = { true: "yes", false: "not so far: it is hardly used", null: "the reference" };
  return tableOf(
    {
      title: "Tiers",
      note: `Cheapest first. Shares of requests are at ${evaluation.setting}. Until a cheap tier earns trust, every request is an audit: all tiers run, and the last replies. The other figures are each tier's alone.`,
    },
    [
      text("Tier", (tier) => tier.name, clipped),
      text("Model", (tier) => tier.model, clipped),
      numeric("Called, audits aside", (tier) => tier.called, percent),
      numeric("Writes the reply", (tier) => tier.answered, percent),
      text("Worth keeping", (tier) => verdicts[tier.earns]),
      ranged(measureOf(slice).name, (tier) => alone(tier).accuracy, percent),
      numeric("Tokens", (tier) => alone(tier).tokens.value, count),
      cost(view, alone),
    ],
    slice.tiers,
  );
}

function scaling({ slice, operating }) {
  const rows = slice.curves.filter((curve) => curve.points.length > 1);
  const mean = (curve, name) =>
    curve.points[0][name] == null
      ? null
      : curve.points.reduce((sum, p) => sum + p[name], 0) / curve.points.length;
  return tableOf(
    {
      title: "Scaling and control",
      note: "Scaling is how fast accuracy rises with tokens, between settings that are well apart. Control is the share of requests within their bounds, as a mean over the settings.",
      empty: h("p.note", "No strategy was evaluated at two settings."),
    },
    [
      strategy,
      numeric("Points for 1,000 tokens", (curve) => curve.scaling && curve.scaling * 1000, finePoints),
      numeric("Control", (curve) => mean(curve, "control"), share),
      numeric("RMSE", (curve) => mean(curve, "rmse"), hundredths),
      ranged("Router's lead, points", (curve) => rivalOf(slice, operating, curve.strategy)?.gain, points),
    ],
    rows,
  );
}

function ceiling({ pass_at_k: chances, underthinking }) {
  const rows = Object.entries(chances).map(([k, value]) => ({ name: `pass@${k}`, value }));
  if (underthinking)
    rows.push({ name: `Underthinking, judged by ${underthinking.judge}`, value: underthinking.score });
  const note =
    "pass@k is the chance that one of k samples is right: the most that any way of choosing could reach.";
  const columns = [text("Metric", (row) => row.name), ranged("Value", (row) => row.value, percent)];
  return rows.length > 0 && tableOf({ title: "The ceiling", note }, columns, rows);
}

function bySlice(view) {
  const { evaluation, slice, operating, axes } = view;
  const rows = evaluation.slices
    .map((each) => ({ each, point: pointsOf(each, "auto").find((p) => p.setting === operating.setting) }))
    .filter((row) => row.point);
  const rival = (name) => (row) => rivalOf(row.each, row.point, name);
  return tableOf(
    {
      title: "By model and data set",
      note: `At ${operating.setting}. The last two columns are the ${axes[0].noun} needed to match the router, or to peak short of it.`,
    },
    [
      text("Model, data set", (row) => sliceName(row.each)),
      exported("Setting", (row) => row.point.setting),
      numeric("Questions", (row) => row.each.questions, count),
      text("Measure", (row) => measureOf(row.each).noun),
      numeric("Router", (row) => row.point.accuracy.value, percent),
      numeric("Tokens", (row) => row.point.tokens.value, count),
      cost(view, (row) => row.point),
      ranged("Over one sample, points", (row) => row.point.gain ?? rival("single")(row).gain, points),
      ranged("A vote needs", (row) => rival("vote")(row)?.saving, times),
      ranged("The best needs", (row) => rival("best")(row)?.saving, times),
    ],
    rows,
    (row) => row.each === slice,
  );
}

function everySetting(view) {
  const { slice, evaluation, operating } = view;
  const rows = slice.curves.flatMap(({ strategy, points }) => points.map((point) => ({ strategy, point })));
  return tableOf(
    {
      title: "Every setting",
      note: "Each figure is the mean for a request. Latency is in tokens made one after another.",
    },
    [
      strategy,
      text("Setting", (row) => row.point.setting),
      text("Options for serve", (row) => optionsOf(row.point, evaluation), clipped),
      ranged(measureOf(slice).name, (row) => row.point.accuracy, percent),
      numeric("Tokens", (row) => row.point.tokens.value, count),
      cost(view, (row) => row.point),
      numeric("Latency", (row) => row.point.wait.value, count),
      numeric("Control", (row) => row.point.control, share),
      unshown(
        numeric("Deviation", (row) => row.point.mean_deviation, hundredths),
        numeric("RMSE", (row) => row.point.rmse, hundredths),
      ),
    ],
    rows,
    (row) => row.point === operating,
  );
}

export const frontierTables = (view) => [
  isCascade(view.slice) ? tiers(view) : h(".columns.wide-left", scaling(view), ceiling(view.slice)),
  view.evaluation.slices.length > 1 && bySlice(view),
  everySetting(view),
];
