// A card with a Plotly chart, which follows the theme and its card's width, and exports as an image.

import { download, fill, h } from "./dom.js";
import { colour } from "./palette.js";
import { button, card, state } from "./parts.js";
import { about, fileName } from "./subject.js";

const CONFIG = { displayModeBar: false, showTips: false };
const CAPTION_CHARACTERS = 160;

/** Plotly reads tags and entities in every label. Pass any text that is not ours through this. */
export const plain = (text) =>
  String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

let loading;

/** The library is large, so it runs only once the figures and tables are on the screen. A report holds it. */
function library() {
  if (window.Plotly) return window.Plotly;
  loading ??= new Promise((resolve) => {
    const done = () => resolve(window.Plotly);
    const script = h("script", {
      src: new URL("plotly.min.js", import.meta.url),
      onload: done,
      onerror: done,
    });
    requestAnimationFrame(() => setTimeout(() => document.head.append(script)));
  });
  return loading;
}

function themed({ xaxis, yaxis, legend, ...layout }) {
  const [muted, grid, paper] = [colour("muted"), colour("line"), colour("card")];
  const axis = ({ title, ...own } = {}) => ({
    title: { text: title, standoff: 10, font: { size: 12 } },
    gridcolor: grid,
    linecolor: grid,
    zeroline: false,
    automargin: true,
    fixedrange: true,
    ...own,
  });
  return {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: muted },
    paper_bgcolor: paper,
    plot_bgcolor: paper,
    margin: { l: 8, r: 12, t: 8, b: 8 },
    hoverlabel: { bgcolor: paper, bordercolor: muted, font: { color: colour("text") }, namelength: -1 },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal", ...legend },
    uirevision: "kept",
    xaxis: axis(xaxis),
    yaxis: axis(yaxis),
    ...layout,
  };
}

/** Ticks at 1, 2 and 5 times each power of ten, where Plotly would print bare digits. */
export function logAxis(values, format) {
  const drawable = values.filter((value) => value > 0);
  const [low, high] = [Math.min, Math.max].map((end) => (drawable.length ? Math.log10(end(...drawable)) : 0));
  const steps = high - low > 3 ? [1] : high - low > 0.7 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const tickvals = [];
  for (let power = Math.floor(low) - 1; power <= high + 1; power++) {
    tickvals.push(...steps.map((step) => step * 10 ** power));
  }
  return { type: "log", range: [low - 0.08, high + 0.08], tickvals, ticktext: tickvals.map(format) };
}

/** Plotly does not wrap text. */
const captionLines = (subject) =>
  about(subject)
    .join("  ·  ")
    .match(new RegExp(`.{1,${CAPTION_CHARACTERS}}(?=\\s|$)|\\S{${CAPTION_CHARACTERS}}`, "gs"))
    .map((line) => plain(line.trim()));

/** `draw` takes a function from the width to `{data, layout}`, or nothing to show the `empty` state. */
export function chart({ title, note, empty, height = 280, controls, subject }) {
  const plot = h(".plot", { role: "img", "aria-label": title });
  const blank = h("div", { hidden: true }, empty);
  let figure = null;
  let width = 0;
  let asked = 0;

  async function paint() {
    const turn = ++asked;
    plot.setAttribute("aria-busy", Boolean(figure));
    if (!figure) return;
    const Plotly = await library();
    await new Promise(setTimeout); // One chart a task, so that the page answers keys meanwhile.
    if (turn !== asked || !figure || !plot.clientWidth) return;
    if (Plotly) {
      width = plot.clientWidth;
      const { data, layout } = figure(width);
      plot.style.minHeight = `${layout.height ?? height}px`;
      await Plotly.react(plot, data, { height, width, ...themed(layout) }, CONFIG);
    } else fill(plot, state("The chart library did not load", "Reload the page."));
    if (turn === asked) plot.setAttribute("aria-busy", false);
  }

  async function save() {
    const { data, layout } = figure(1100);
    const seen = data.map((trace, place) => ({
      ...trace,
      visible: [undefined, true].includes(plot.data?.[place]?.visible),
    }));
    const lines = captionLines(subject);
    const top = 100 + 16 * lines.length;
    const label = {
      text: plain(title),
      subtitle: { text: lines.join("<br>"), font: { size: 11, color: colour("muted") } },
      x: 0.02,
      y: 1,
      yanchor: "top",
      pad: { t: 18 },
      font: { color: colour("text") },
    };
    const titled = themed({ ...layout, title: label, margin: { l: 72, r: 32, t: top, b: 64 } });
    const size = { width: 1100, height: (layout.height ?? height) + top + 52, scale: 2 };
    download(`${fileName(title)}.png`, await (await library()).toImage({ data: seen, layout: titled }, size));
  }

  const saver = button("PNG", save, { class: "quiet", "aria-label": `Export ${title} as an image` });
  plot.style.minHeight = `${height}px`;
  plot.addEventListener("repaint", paint);
  new ResizeObserver(() => plot.clientWidth !== width && paint()).observe(plot);
  return {
    node: card({ title, note, action: h(".controls", controls, saver) }, plot, blank),
    draw(next) {
      figure = next || null;
      plot.hidden = saver.disabled = !figure;
      blank.hidden = Boolean(figure);
      paint();
    },
  };
}

export function repaint() {
  for (const plot of document.querySelectorAll(".plot")) plot.dispatchEvent(new Event("repaint"));
}
