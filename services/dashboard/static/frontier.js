// The Frontier view, in the dashboard and in a report alike.

import { chart } from "./chart.js";
import { axesOf, exportedSubject, slicesOf, subjectOf } from "./curves.js";
import { fill, h } from "./dom.js";
import { budgetPanel } from "./frontier-budget.js";
import { frontierFigure } from "./frontier-chart.js";
import { headline } from "./frontier-headline.js";
import { frontierTables } from "./frontier-tables.js";
import { heading, picker } from "./parts.js";
import { servedPoint } from "./serving.js";
import { setSubject } from "./subject.js";

const INTERVALS = [
  ["policy", "Router's"],
  ["all", "All"],
  ["none", "None"],
];

/** A choice among the slices of some evaluations, and the one chosen at first: a served model's, if any is. */
export function slicePicker(evaluations, onchange, models = []) {
  const all = slicesOf(evaluations);
  const usual = (all.find(({ slice }) => models.includes(slice.model)) ?? all[0]).name;
  const named = (wanted) => all.find(({ name }) => name === wanted);
  const choice = picker(
    { label: "Model and data set", name: "slice", options: all.map(({ name }) => name), usual },
    (name) => onchange(named(name)),
  );
  return [all.length > 1 && choice.node, named(choice.value)];
}

/** The chosen slice in a line. Exports are told the same, and more. */
export function provenance(chosen, curves) {
  setSubject(exportedSubject(chosen, curves));
  const known = Object.entries(subjectOf(chosen, curves.policy)).filter(([, value]) => value);
  return known.map((pair) => pair.join(": ")).join(" · ");
}

const caution = (title, items) =>
  items.length > 0 &&
  h(
    ".banner.caution",
    { role: "status" },
    h("strong", title),
    h(
      "ul",
      items.map((item) => h("li", item)),
    ),
  );

function chartCard(view, side) {
  const { slice, axes } = view;
  const paint = () => plot.draw(() => frontierFigure(view));
  const slide = () =>
    fill(
      side,
      budgetPanel(view, (read) => ((view.read = read), paint())),
    );
  const choose = (key) => (view.axis = axes.find((each) => each.key === key));
  const against = picker(
    { label: "Against", name: "axis", options: axes.map(({ key, name }) => [key, name]), usual: axes[0].key },
    (key) => (choose(key), slide()),
  );
  const intervals = picker(
    { label: "Intervals", name: "intervals", options: INTERVALS, usual: "policy" },
    (which) => ((view.intervals = which), paint()),
  );
  const measured = slice.curves[0].points.some(({ accuracy }) => accuracy.low < accuracy.high);
  const plot = chart({
    title: "Budget against accuracy",
    note: `Up and to the left is better. Named settings can be served.${measured ? " Intervals are 95%, over questions." : ""}`,
    height: 440,
    controls: [against.node, measured && intervals.node],
  });
  choose(against.value);
  view.intervals = intervals.value;
  slide();
  return plot.node;
}

/** `source` says whose curves these are. Only a running router has a `now`, and a `banner` on its traffic. */
export function frontier(curves, now, banner) {
  const { evaluations, source, credit, commands } = curves;
  const [lead, body] = [h("span"), h(".stack")];

  function draw(chosen) {
    const { point, label, reasons } = servedPoint(chosen, now);
    const view = { ...chosen, axes: axesOf(chosen.evaluation), operating: point, label, commands };
    const side = h(".side");
    fill(lead, h("span.badge", source), ` ${provenance(chosen, curves)}`);
    fill(
      body,
      caution("The router is not serving what these figures show.", reasons),
      caution("Reasons to doubt this evaluation", chosen.evaluation.warnings),
      h("h2.section", `At ${point.setting}${reasons.length ? ", as it was evaluated" : ""}`),
      h(".tiles.headline", headline(view, reasons.length > 0 && "estimate")),
      banner,
      h(".columns.with-side", chartCard(view, side), side),
      frontierTables(view),
    );
  }

  const [choice, first] = slicePicker(evaluations, draw, now?.models);
  draw(first);
  return [heading("What each setting buys", lead, choice), body, credit && h("p.note", credit)];
}
