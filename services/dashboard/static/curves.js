// Reading an evaluation: its slices, curves and settings.

import { amount, compact, count, figure, plural } from "./format.js";

const MEASURES = {
  accuracy: { name: "Accuracy", noun: "accuracy" },
  agreement: { name: "Agreement with a larger vote", noun: "agreement" },
  mixed: { name: "Accuracy, or agreement if unlabelled", noun: "accuracy or agreement" },
};

export const measureOf = ({ measure, referee }) =>
  measure === "agreement" && referee === "reference"
    ? { name: "Agreement with the last tier", noun: "agreement" }
    : MEASURES[measure];

/** What a setting can be plotted against. The first is what the evaluation's comparisons are in. */
export function axesOf({ currency }) {
  const tokens = { show: count, tick: compact };
  const axes = [
    currency && {
      key: "cost",
      name: "Cost",
      noun: "cost",
      title: `Cost of 1,000 requests, ${currency} (log scale)`,
      unit: `${currency} for 1,000 requests`,
      of: (point) => 1000 * point.cost.value,
      show: amount,
      tick: figure,
    },
    {
      ...tokens,
      key: "tokens",
      name: "Tokens",
      noun: "tokens",
      title: "Mean completion tokens a request, over all its samples (log scale)",
      unit: "tokens a request",
      of: (point) => point.tokens.value,
    },
    {
      ...tokens,
      key: "wait",
      name: "Latency",
      title: "Mean latency, in tokens made one after another (log scale)",
      unit: "tokens of latency",
      of: (point) => point.wait.value,
    },
  ];
  return axes.filter(Boolean);
}

export const isCascade = (slice) => slice.tiers.length > 0;

export const pointsOf = (slice, strategy) =>
  slice.curves.find((curve) => curve.strategy === strategy)?.points ?? [];

export const rivalsOf = (slice, point) =>
  slice.comparisons.find((each) => each.setting === point.setting).rivals;

export const rivalOf = (slice, point, strategy) =>
  rivalsOf(slice, point).find((rival) => rival.strategy === strategy);

/** The options that make `serve` run a setting, if any do. An older evaluation, or a card, names only efforts. */
export function optionsOf({ options, parameters: { effort } }, { budget }) {
  return options ?? (effort ? `--effort ${effort}${budget ? ` --max-budget ${budget}` : ""}` : null);
}

export const sliceName = ({ model, dataset }) =>
  [model ?? "All models", dataset ?? "all data sets"].join(", ");

export const slicesOf = (evaluations) =>
  evaluations.flatMap((evaluation, place) => {
    const run = evaluations.length > 1 ? `${place + 1}. ${evaluation.policy ?? "cross-validated"}: ` : "";
    return evaluation.slices.map((slice) => ({ evaluation, slice, name: run + sliceName(slice) }));
  });

/** What a slice is of, by name. `policy` is the version that a cross-validation speaks for. */
export function subjectOf({ evaluation, slice }, policy) {
  const { folds, budget } = evaluation;
  const within = evaluation.slices.filter((each) => slice.model == null || each.model === slice.model);
  const sets = evaluation.datasets.filter((each) => slice.model == null || each.model === slice.model);
  const names = (all) => [...new Set(all.filter(Boolean))].join(", ");
  return {
    Policy: evaluation.policy ?? policy ?? "trained anew for each fold",
    Model: slice.model ?? names([...within, ...sets].map((each) => each.model)),
    "Data set":
      slice.dataset ?? names([...within.map((each) => each.dataset), ...sets.map((each) => each.name)]),
    Questions: count(slice.questions),
    Evaluated: evaluation.date,
    Method: folds && `${folds}-fold cross-validation`,
    Cap: budget && `${plural(budget, "token")} a request`,
  };
}

/** What an export of a slice must say: whose curves they are, what they are of, and why to doubt them. */
export const exportedSubject = (chosen, { source, policy, credit }) => ({
  Source: source,
  ...subjectOf(chosen, policy),
  Warning: chosen.evaluation.warnings.join(" "),
  Credit: credit,
});

export const along = (points, axis) => [...points].sort((a, b) => axis.of(a) - axis.of(b));

/** The points that no cheaper one matches. */
export function efficient(points, axis) {
  let best = -1;
  return along(points, axis).filter(
    ({ accuracy }) => accuracy.value > best && ((best = accuracy.value), true),
  );
}
