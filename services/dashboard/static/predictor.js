// How well the predictor knows a query's difficulty, and from what.

import { chart, plain } from "./chart.js";
import { h } from "./dom.js";
import { count, thousandths } from "./format.js";
import { colour } from "./palette.js";
import { state } from "./parts.js";

const STAGES = {
  prompt: { name: "From the prompt", colour: "muted", symbol: "square", dash: "dash" },
  samples: { name: "From the samples", colour: "auto", symbol: "circle", dash: "solid" },
};
const MAIN_FEATURES = 10;

function reliability({ stage, bins, auc, error }) {
  const look = STAGES[stage];
  const most = Math.max(...bins.map((bin) => bin.count));
  return {
    name: `${look.name}: ${auc == null ? "" : `AUC ${thousandths(auc)}, `}error ${thousandths(error)}`,
    x: bins.map((bin) => bin.predicted),
    y: bins.map((bin) => bin.observed),
    text: bins.map((bin) => count(bin.count)),
    mode: "lines+markers",
    line: { color: colour(look.colour), dash: look.dash, width: 1.5 },
    marker: {
      symbol: look.symbol,
      size: bins.map((bin) => 6 + 10 * Math.sqrt(bin.count / most)),
      opacity: 1,
    },
    hovertemplate: "Predicted %{x:.1%}, observed %{y:.1%}<br>%{text} cases<extra></extra>",
  };
}

export function calibrationCard(stages, subject) {
  const plot = chart({
    title: "Calibration",
    note: [
      "Difficulty is the predicted chance that a sample differs from a large vote. The dotted line is perfect. ",
      `Source: ${subject.Source}. `,
      subject.Warning,
    ],
    subject,
    empty: state(
      "Not measured for this policy",
      "Run ",
      h("code", "thinkrate evaluate TRACES --policy DIR"),
      " on recordings that it has not seen.",
    ),
    height: 340,
  });
  const axis = { range: [-0.02, 1.02], tickformat: ".0%" };
  const figure = () => ({
    data: stages.map(reliability),
    layout: {
      xaxis: { ...axis, title: "Predicted difficulty, %" },
      yaxis: { ...axis, title: "Samples that differed, %" },
      shapes: [
        {
          type: "line",
          x0: 0,
          y0: 0,
          x1: 1,
          y1: 1,
          layer: "below",
          line: { color: colour("muted"), width: 1, dash: "dot" },
        },
      ],
    },
  });
  plot.draw(stages.length > 0 && figure);
  return plot.node;
}

export function featuresCard(importances, policy) {
  const plot = chart({
    title: "Main features",
    note: "What the predictor relies on most.",
    subject: { Source: "This policy's training", Policy: policy },
    empty: state(
      "This policy has no predictor",
      "It runs the best fixed race. Record more questions, and run ",
      h("code", "thinkrate train"),
      ".",
    ),
    height: 340,
  });
  const main = Object.entries(importances)
    .sort((a, b) => b[1] - a[1])
    .slice(0, MAIN_FEATURES)
    .reverse();
  const figure = () => ({
    data: [
      {
        type: "bar",
        orientation: "h",
        y: main.map(([name]) => plain(name)),
        x: main.map(([, part]) => part),
        marker: { color: colour("auto") },
        hovertemplate: "%{y}: %{x:.1%}<extra></extra>",
      },
    ],
    layout: {
      showlegend: false,
      xaxis: { title: "Share of the predictor's gain, %", tickformat: ".0%" },
      yaxis: { type: "category", ticksuffix: " " },
    },
  });
  plot.draw(main.length > 0 && figure);
  return plot.node;
}
