// A request's calls on the token clock, and its decisions.

import { shorten, waitOf } from "./calls.js";
import { plain } from "./chart.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { colour, colourOf } from "./palette.js";

const MOST_LABELS = 48;

const hatched = (color, shape) => ({ color, pattern: { shape, fillmode: "overlay", size: 6 } });

const looks = (strategy) => ({
  returned: { color: colourOf(strategy) },
  agreed: { color: colourOf(strategy, 0.5) },
  finished: { color: colour("medium") },
  running: { color: colourOf(strategy, 0.12), line: { color: colourOf(strategy), width: 1.5 } },
  cancelled: hatched(colour("faint"), "/"),
  cut: hatched(colour("faint"), "|"),
  failed: hatched(colour("alarm"), "x"),
});

/** `span` is the least that the clock's axis covers, so that two races can share a scale. */
export function timelineFigure({ calls, notes, strategy, span = 0 }, width) {
  const end = Math.max(waitOf(calls), span, 1);
  const letters = width < 480 ? 8 : 16;
  const room = Math.min(((letters + 2) * 7) / (width - 110), 0.45);
  const answer = calls.find((call) => call.returned)?.answer;
  const lookOf = (call) =>
    call.returned ? "returned" : answer != null && call.answer === answer ? "agreed" : call.end;
  const labelled = calls.length <= MOST_LABELS;
  const ticks = calls.filter((call) => call.index % Math.ceil(calls.length / MOST_LABELS) === 0);
  const trace = ([look, marker]) => {
    const own = calls.filter((call) => lookOf(call) === look);
    return {
      type: "bar",
      orientation: "h",
      name: look,
      y: own.map((call) => call.index),
      base: own.map((call) => call.start),
      x: own.map((call) => Math.max(call.tokens, end / 300)),
      width: 0.62,
      marker,
      text: own.map((call) =>
        labelled && call.answer != null ? plain(`→ ${shorten(call.answer, letters)}`) : "",
      ),
      textposition: "outside",
      constraintext: "none",
      cliponaxis: false,
      outsidetextfont: { color: colour("text"), size: 12 },
      hovertext: own.map((call) => `${plain(call.name)}: ${call.end}, ${count(call.tokens)} tokens`),
      hoverinfo: "text",
    };
  };
  const line = { color: colour("muted"), width: 1, dash: "dot" };
  const clocks = [...new Set(notes.map(([clock]) => clock))].filter(Boolean);
  return {
    data: Object.entries(looks(strategy))
      .map(trace)
      .filter((each) => each.y.length),
    layout: {
      height: 104 + Math.min(Math.max(calls.length, 2), MOST_LABELS) * (calls.length > 16 ? 18 : 26),
      barmode: "overlay",
      margin: { l: 8, r: 12, t: 32, b: 8 },
      xaxis: { title: "Time, in tokens", tickformat: ",", tickangle: 0, range: [0, end / (1 - room)] },
      yaxis: {
        range: [calls.length - 0.4, -0.6],
        tickvals: ticks.map((call) => call.index),
        ticktext: ticks.map((call) => `${plain(call.name)} `),
        showgrid: false,
      },
      shapes: clocks.map((x) => ({
        type: "line",
        layer: "below",
        x0: x,
        x1: x,
        yref: "paper",
        y0: 0,
        y1: 1,
        line,
      })),
    },
  };
}

/** The notes that the strategy made, each call that really began, and once it has stopped, why. */
export function decisions({ calls, notes, reason }) {
  const began = [...Map.groupBy(calls, (call) => call.start)].map(([clock, own]) => {
    const names = own.map((call) => call.name);
    return [
      clock,
      `Began: ${names.length > 4 ? `${names.length} calls, from ${names[0]}` : names.join(", ")}.`,
    ];
  });
  const all = [...notes, ...began].sort((a, b) => a[0] - b[0]);
  if (reason) all.push([waitOf(calls), `Stopped: ${reason}.`]);
  const item = ([clock, text]) => h("li", h("span.note", `at ${count(clock)}`), h("span", text));
  return h("ol.decisions", { tabindex: 0, "aria-label": "Decisions" }, all.map(item));
}
