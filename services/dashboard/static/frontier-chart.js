// Accuracy against cost, tokens or latency: the policy, each tier, and every fixed strategy.

import { logAxis, plain } from "./chart.js";
import { along, efficient, isCascade, measureOf, optionsOf, pointsOf } from "./curves.js";
import { percent, range } from "./format.js";
import { colour, colourOf, symbolOf } from "./palette.js";

/** These have several parameters, so their line joins only the settings worth having. */
const SWEPT = ["auto", "race"];
const NAMES = { auto: "thinkrate", single: "one sample", tier: "a tier alone" };

function describe(strategy, point, { axes, evaluation }) {
  const interval = range(point.accuracy, percent);
  return [
    plain(`${NAMES[strategy] ?? strategy}: ${point.setting}`),
    percent(point.accuracy.value) + (interval && ` (${interval})`),
    ...axes.map((axis) => plain(`${axis.show(axis.of(point))} ${axis.unit}`)),
    ...(strategy === "auto" && !optionsOf(point, evaluation) ? ["No option of serve runs this setting"] : []),
  ].join("<br>");
}

function traces({ strategy, points }, view) {
  const { slice, axis, intervals, evaluation } = view;
  const ours = strategy === "auto";
  const at = (some) => ({ x: some.map(axis.of), y: some.map((p) => p.accuracy.value) });
  const joined = SWEPT.includes(strategy) ? efficient(points, axis) : along(points, axis);
  const shared = { legendgroup: strategy, showlegend: false, hoverinfo: "skip", mode: "lines" };
  const edge = (end) => joined.map((point) => point.accuracy[end]);
  const band = {
    ...shared,
    x: [...at(joined).x, ...at(joined).x.reverse()],
    y: [...edge("high"), ...edge("low").reverse()],
    fill: "toself",
    fillcolor: colourOf(strategy, 0.09),
    line: { width: 0 },
  };
  // Every fixed strategy is a single sample when it is given one.
  const origin = ours || axis.key === "wait" ? [] : pointsOf(slice, "single");
  const line = {
    ...shared,
    ...at([...origin, ...joined]),
    line: { color: colourOf(strategy), width: ours ? 3 : 1.5 },
  };
  const named = (point) => strategy === "tier" || (ours && optionsOf(point, evaluation));
  const marks = {
    ...at(points),
    name: plain(NAMES[strategy] ?? strategy),
    legendgroup: strategy,
    legendrank: slice.curves.findIndex((curve) => curve.strategy === strategy),
    mode: "markers+text",
    marker: {
      color: colourOf(strategy),
      symbol: symbolOf(strategy),
      size: points.map((point) => (named(point) || strategy === "single" ? 11 : ours ? 5 : 7.5)),
      opacity: 1,
      line: { width: 0 },
    },
    error_y: {
      visible: intervals !== "none" && (ours ? joined.length < 2 : intervals === "all"),
      array: points.map(({ accuracy }) => accuracy.high - accuracy.value),
      arrayminus: points.map(({ accuracy }) => accuracy.value - accuracy.low),
      color: colourOf(strategy, 0.45),
      thickness: 1,
      width: 2,
    },
    text: points.map((point) => (strategy === "tier" ? plain(point.setting) : "")),
    textposition: "bottom center",
    textfont: { color: colourOf(strategy), weight: 600 },
    cliponaxis: false,
    hovertext: points.map((point) => describe(strategy, point, view)),
    hoverinfo: "text",
  };
  return [ours && intervals !== "none" && band, strategy !== "tier" && line, marks].filter(Boolean);
}

/** The names of the other settings that can be served, above and below in turn so that neighbours do not collide. */
function settingNames({ slice, axis, evaluation, operating }) {
  const others = pointsOf(slice, "auto").filter(
    (point) => point !== operating && optionsOf(point, evaluation),
  );
  return along(others, axis).map((point, place) => ({
    x: Math.log10(axis.of(point)),
    y: point.accuracy.value,
    text: plain(point.setting),
    ax: 0,
    ay: place % 2 ? -30 : 44,
    bgcolor: colour("card", 0.7),
    standoff: 5,
    arrowhead: 0,
    arrowwidth: 1,
    arrowcolor: colourOf("auto"),
    font: { color: colourOf("auto") },
  }));
}

/** `operating` is ringed and labelled, and `read` is where the slider stands. */
export function frontierFigure(view) {
  const { slice, axis, operating, label, read } = view;
  // In a cascade, one sample is the last tier.
  const curves = slice.curves.filter((curve) => !(isCascade(slice) && curve.strategy === "single"));
  const [x, y] = [axis.of(operating), operating.accuracy.value];
  const xaxis = logAxis(curves.flatMap((curve) => curve.points).map(axis.of), axis.tick);
  const ring = {
    x: [x],
    y: [y],
    name: label,
    mode: "markers",
    marker: { symbol: "circle-open", size: 20, color: colour("text"), line: { width: 2 } },
    showlegend: false,
    hoverinfo: "skip",
  };
  const guide = { type: "line", layer: "below", line: { color: colour("muted"), width: 1, dash: "dot" } };
  const leftmost = (Math.log10(x) - xaxis.range[0]) / (xaxis.range[1] - xaxis.range[0]) < 0.2;
  return {
    data: [...[...curves].reverse().flatMap((curve) => traces(curve, view)), ring],
    layout: {
      hovermode: "closest",
      xaxis: { ...xaxis, title: plain(axis.title) },
      yaxis: { title: measureOf(slice).name, tickformat: ".1~%" },
      shapes: [
        { ...guide, x0: axis.of(read), x1: axis.of(read), yref: "paper", y0: 0, y1: 1 },
        { ...guide, y0: read.accuracy.value, y1: read.accuracy.value, xref: "paper", x0: 0, x1: 1 },
      ],
      annotations: [
        ...settingNames(view),
        {
          x: Math.log10(x),
          y,
          text: `${label}<br>${plain(operating.setting)}`,
          ax: leftmost ? 0 : -76,
          ay: leftmost ? -84 : -44,
          bgcolor: colour("card", 0.85),
          standoff: 10,
          arrowhead: 0,
          arrowwidth: 1,
          arrowcolor: colour("text"),
          font: { color: colour("text"), weight: 600 },
        },
      ],
    },
  };
}
