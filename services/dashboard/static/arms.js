// The bandit: each arm's estimate and share, and what it gains over the frozen policy.

import { chart, plain } from "./chart.js";
import { h } from "./dom.js";
import { count, hundredths, percent, points, tenths } from "./format.js";
import { chip, colour, colourOf } from "./palette.js";
import { tile } from "./parts.js";
import { numeric, ranged, table, text } from "./table.js";

const Z = 1.96;

const worth = ({ utility, error }) => ({
  value: utility,
  low: utility - Z * error,
  high: utility + Z * error,
});

export function banditTiles({ report }) {
  const others = 1 - report.arms[0].share;
  return [
    tile(
      { label: "Evidence held", value: count(report.requests), unit: "requests" },
      `${count(report.rewards)} rated and ${count(report.audits)} audited. Older ones count for less.`,
    ),
    tile(
      { label: "Traffic on other arms", value: percent(others) },
      others > 0
        ? "The rest goes to auto at the asked price."
        : "Every request gets auto, until feedback or audits show a reason to try another arm.",
    ),
    tile(
      { label: "Learned against frozen", value: hundredths(100 * report.learned.utility), unit: "points" },
      `Accuracy less the price of tokens and waiting, by the bandit's own estimate, give or take ${tenths(100 * Z * report.learned.error)}.`,
    ),
  ];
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
    xaxis: { title: "Estimated worth, points", zeroline: true, zerolinecolor: colour("edge") },
    yaxis: {
      type: "category",
      autorange: "reversed",
      ticksuffix: " ",
      tickfont: { size: width < 420 ? 10 : 12 },
    },
  },
});

export function armCards({ report: { arms } }) {
  const plot = chart({
    title: "Each arm against auto",
    note: "Worth is accuracy less the price of tokens and wait. These are estimates, with 95% intervals.",
  });
  plot.draw(armsFigure(arms));
  const list = table({
    title: "Arms",
    note: "Estimates, in points over auto. Tokens are in typical samples.",
  });
  list.draw(
    [
      text(
        "Arm",
        (arm) => arm.arm,
        (name) => chip(name),
      ),
      numeric("Share", (arm) => arm.share, percent),
      numeric("Accuracy", (arm) => arm.accuracy, points),
      numeric("Tokens", (arm) => arm.tokens, hundredths),
      ranged("Worth", worth, points),
    ],
    arms,
  );
  return h(".columns.wide-right", plot.node, list.node);
}
