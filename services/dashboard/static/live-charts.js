// The Live view's charts. Each function takes the traffic, and gives a figure.

import { plain } from "./chart.js";
import { moment, ratio, share } from "./format.js";
import { colour, fillOf, inOrder } from "./palette.js";
import { meanAgreement, meanReward } from "./totals.js";

const DAY = 86400;

export const stepName = (step) =>
  ({ [DAY]: "day", 3600: "hour", 60: "minute" })[step] ?? `${step / 60} minutes`;

export function overTime({ since, until, step }, yaxis) {
  // Plotly centres a bar on its x, which is the start of its span.
  const range = [since - step / 2, until - step / 2].map(moment);
  const tickformat = step === DAY ? "%b %-d" : until - since > DAY ? "%H:%M<br>%b %-d" : "%H:%M";
  const xaxis = {
    type: "date",
    range,
    title: `${step === DAY ? "Day" : "Time"} (UTC)`,
    tickformat,
    hoverformat: tickformat.replace("<br>", ", "),
    nticks: 7,
    tickangle: 0,
    showgrid: false,
  };
  return { barmode: "stack", hovermode: "x unified", xaxis, yaxis: { rangemode: "tozero", ...yaxis } };
}

export const bars = ({ series, step }, name, amount, marker) => ({
  type: "bar",
  name,
  x: series.map((row) => moment(row.group)),
  y: series.map(amount),
  width: step * 820,
  marker,
  yhoverformat: ",",
});

export const requestsFigure = (traffic) => ({
  data: [
    bars(traffic, "Answered", (row) => row.requests, { color: colour("strong") }),
    bars(traffic, "Failed", (row) => row.failures, { color: colour("alarm") }),
    bars(traffic, "Client left", (row) => row.abandoned, { color: colour("faint") }),
  ],
  layout: overTime(traffic, { title: `Requests per ${stepName(traffic.step)}` }),
});

export const tokensFigure = (traffic) => ({
  data: [
    bars(traffic, "Returned", (row) => row.returned_tokens, { color: colour("strong") }),
    bars(
      traffic,
      "Other samples",
      (row) => row.completion_tokens - row.returned_tokens - row.cancelled_tokens,
      { color: colour("medium") },
    ),
    bars(traffic, "Cancelled", (row) => row.cancelled_tokens, { color: colour("faint") }),
    bars(traffic, "Unanswered", (row) => row.unanswered_tokens, { color: colour("alarm") }),
    bars(traffic, "Audits", (row) => row.audit_tokens, { color: colour("audit") }),
  ],
  layout: overTime(traffic, { title: `Tokens per ${stepName(traffic.step)}` }),
});

export function qualityFigure(traffic) {
  const trace = (name, mean, counted, look) => {
    const rows = traffic.series.filter((row) => row[counted]);
    return {
      name,
      x: rows.map((row) => moment(row.group)),
      y: rows.map(mean),
      customdata: rows.map((row) => row[counted]),
      mode: "lines+markers",
      line: { color: colour(look.colour), dash: look.dash, width: 1.5 },
      marker: { symbol: look.symbol, size: rows.length > 40 ? 5 : 7 },
      hovertemplate: "%{y:.1%} of %{customdata:,}",
    };
  };
  return {
    data: [
      trace("Accuracy from feedback", meanReward, "feedback", {
        colour: "strong",
        symbol: "circle",
        dash: "solid",
      }),
      trace("Agreement from audits", meanAgreement, "audits", {
        colour: "audit",
        symbol: "diamond",
        dash: "dot",
      }),
    ],
    layout: overTime(traffic, { title: "Share of requests, %", tickformat: ".0%", range: [-0.04, 1.04] }),
  };
}

export function latencyFigure({ total, bounds }) {
  const labels = [...bounds.map(String), "more"];
  return {
    data: [
      {
        type: "bar",
        x: labels,
        y: total.latency,
        marker: { color: colour("strong") },
        hovertemplate: "%{y:,} requests<extra></extra>",
      },
    ],
    layout: {
      showlegend: false,
      xaxis: { type: "category", title: "Time to the whole answer: up to, in seconds", showgrid: false },
      yaxis: { title: "Requests" },
    },
  };
}

export function mixFigure({ mix, bands }) {
  const places = [...Array(bands).keys()];
  const requests = (test) => mix.filter(test).reduce((sum, row) => sum + row.requests, 0);
  const trace = (strategy) => {
    const own = places.map((band) => requests((row) => row.band === band && row.strategy === strategy));
    return {
      type: "bar",
      name: plain(strategy),
      x: places.map((band) => `${Math.round((100 * band) / bands)}–${share((band + 1) / bands)}`),
      y: places.map((band) =>
        ratio(
          own[band],
          requests((row) => row.band === band),
        ),
      ),
      customdata: own,
      marker: { ...fillOf(strategy), line: { color: colour("card"), width: 1 } },
      hovertemplate: "%{y:.0%}, %{customdata:,} requests",
    };
  };
  return {
    data: inOrder(new Set(mix.map((row) => row.strategy))).map(trace),
    layout: {
      barmode: "stack",
      xaxis: {
        type: "category",
        title: "Difficulty, from easy to hard",
        range: [-0.5, bands - 0.5],
        showgrid: false,
      },
      yaxis: { title: "Share of requests, %", tickformat: ".0%" },
    },
  };
}
