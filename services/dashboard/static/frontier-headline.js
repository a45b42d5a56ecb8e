// The three things that whoever pays wants to know.

import { isCascade, measureOf, optionsOf, pointsOf, rivalOf } from "./curves.js";
import { h } from "./dom.js";
import { percent, points, range, share, times } from "./format.js";
import { tile } from "./parts.js";

const WORTH_NAMING = 0.0005;

const within = (interval, format, name = "") =>
  range(interval, format) && ` (${name}${range(interval, format)})`;

// Each of these gives a tile's label and figure, and then its lines.

function overOneSample({ slice, operating: point, axes: [axis] }) {
  const [single] = pointsOf(slice, "single");
  const gain = point.gain ?? rivalOf(slice, point, "single").gain;
  return [
    {
      label: "Over one sample",
      value: `${points(gain.value)} points`,
      unit: `for ${times(axis.of(point) / axis.of(single))} the ${axis.noun}`,
    },
    `${percent(point.accuracy.value)} ${measureOf(slice).noun} against ${percent(single.accuracy.value)}${within(gain, points, "gain ")}.`,
    `${axis.show(axis.of(point))} ${axis.unit} against ${axis.show(axis.of(single))}.`,
  ];
}

const saved = (part, { key }) =>
  `${share(Math.abs(part))} ${part < 0 ? "more" : key === "cost" ? "less" : "fewer"} ${key}`;

function overAVote({ slice, evaluation, operating: point, axes: [axis] }) {
  const [vote, best] = ["vote", "best"].map((name) => rivalOf(slice, point, name));
  const noSlower = point.setting === evaluation.setting && slice.saving_no_slower;
  const needs = (who, { saving, reaches }) => {
    const spend = `${times(saving.value)} the ${axis.noun}${within(saving, times)}`;
    return reaches ? `${who} needs ${spend}.` : `${who} falls short, and peaks at ${spend}.`;
  };
  const part = 1 - 1 / vote.saving.value;
  const figure =
    vote.reaches || part > 0
      ? {
          value: saved(part, axis),
          unit: `for ${vote.reaches ? "the same" : "higher"} ${measureOf(slice).noun}`,
        }
      : { value: `${points(vote.gain.value)} points`, unit: "over the best vote" };
  return [
    { label: "Over a fixed vote", ...figure },
    needs("A vote", vote),
    [
      needs("The best fixed mix in hindsight", best),
      noSlower && ` To answer as fast, it needs ${times(noSlower.value)}${within(noSlower, times)}.`,
    ],
  ];
}

/** An untrained cascade learns as it goes, and how soon is luck that the intervals leave out. */
function luck({ slice, evaluation, operating, axes: [axis] }) {
  if (
    evaluation.routers.length < 2 ||
    slice !== evaluation.slices[0] ||
    operating.setting !== evaluation.setting
  )
    return null;
  const costs = evaluation.routers.map(({ cost: value }) => axis.of({ cost: { value }, tokens: { value } }));
  const spread = range({ low: Math.min(...costs), high: Math.max(...costs) }, axis.show);
  return spread && `It learns as it goes: ${costs.length} new routers spent from ${spread}.`;
}

function costOfCascade(view) {
  const {
    slice,
    operating: point,
    axes: [axis],
  } = view;
  const [[single], last] = [pointsOf(slice, "single"), slice.tiers.at(-1).name];
  return [
    {
      label: "Against the last tier",
      value: saved(1 - axis.of(point) / axis.of(single), axis),
      unit: `than ${last} alone`,
    },
    `${axis.show(axis.of(point))} ${axis.unit} against ${axis.show(axis.of(single))}.`,
    luck(view),
  ];
}

function qualityOfCascade({ slice, operating: point }) {
  const [[single], { name, noun }] = [pointsOf(slice, "single"), measureOf(slice)];
  const judged = slice.referee === "reference" && slice.measure === "agreement";
  return [
    { label: name, value: percent(point.accuracy.value), unit: range(point.accuracy, percent) },
    judged
      ? "With no labels, a changed answer may be better or worse."
      : `The last tier's ${noun} is ${percent(single.accuracy.value)}, so the difference is ${points(point.gain.value)} points${within(point.gain, points)}.`,
  ];
}

function withMoreBudget({ slice, evaluation, operating: point, axes: [axis] }) {
  const label = "With more budget";
  const better = pointsOf(slice, "auto").filter(
    (other) =>
      optionsOf(other, evaluation) &&
      axis.of(other) > axis.of(point) &&
      other.accuracy.value > point.accuracy.value + WORTH_NAMING,
  );
  if (!better.length)
    return [
      { label, value: "No further gain" },
      "No dearer setting that was evaluated and can be served does better.",
    ];
  const [next, best] = [better[0], better.reduce((a, b) => (b.accuracy.value > a.accuracy.value ? b : a))];
  const gain = (other) => `${points(other.accuracy.value - point.accuracy.value)} points`;
  const cost = (other) => `for ${times(axis.of(other) / axis.of(point))} the ${axis.noun}`;
  return [
    { label, value: gain(next), unit: cost(next) },
    `${percent(next.accuracy.value)} at ${next.setting}.`,
    next !== best && `The most is ${gain(best)} at ${best.setting}, ${cost(best)}.`,
  ];
}

const unmeasured = () => [
  { label: "Over fixed strategies", value: "Not measured" },
  ["To compare them, run ", h("code", "thinkrate evaluate TRACES --policy DIR"), " and reload."],
];

/** `kind` marks every tile, as in `tile`. */
export function headline(view, kind) {
  const compared = isCascade(view.slice)
    ? [costOfCascade, qualityOfCascade]
    : rivalOf(view.slice, view.operating, "vote")
      ? [overOneSample, overAVote]
      : [unmeasured];
  return [...compared, withMoreBudget]
    .map((make) => make(view))
    .map(([figure, ...lines]) => tile({ ...figure, kind }, ...lines));
}
