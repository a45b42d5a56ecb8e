// A task's charts: which tiers answered, and what it spent. Each takes its history, and gives a figure.

import { plain } from "./chart.js";
import { ratio } from "./format.js";
import { bars, overTime, stepName } from "./live-charts.js";
import { colour, tierColour } from "./palette.js";

const LEAST_STEPS = 12;

/** As the Live view has its traffic. It runs up to now, and is in the unit of the latest costs. */
export function seriesOf({ history: { step, steps }, until, tiers, events }) {
  const unit = steps.at(-1)?.unit;
  const series = steps.filter((row) => row.unit === unit).map((row) => ({ ...row, group: row.start }));
  const end = (Math.floor(until / step) + 1) * step;
  const since = Math.min(series[0]?.start ?? end, end - LEAST_STEPS * step);
  const names = new Set([...series.flatMap((row) => Object.keys(row.tiers)), ...tiers]);
  // A tier that has since been removed comes first, so that the reference stays last.
  const ordered = [...[...names].filter((name) => !tiers.includes(name)), ...tiers];
  const incidents = events.filter((event) => event.incident && event.time >= since);
  return { series, step, since, until: end, unit, tiers: ordered, incidents };
}

const tierBars = (traffic, amount) =>
  traffic.tiers.map((tier, place) =>
    bars(traffic, plain(tier), (row) => amount(Object.hasOwn(row.tiers, tier) ? row.tiers[tier] : {}, row), {
      color: tierColour(place, traffic.tiers.length),
    }),
  );

export function sharesFigure(traffic) {
  const answers = (row) => Object.values(row.tiers).reduce((sum, own) => sum + (own.answers ?? 0), 0);
  const shares = tierBars(traffic, (own, row) => ratio(own.answers ?? 0, answers(row)));
  const struck = new Set(traffic.incidents.map(({ time }) => time - (time % traffic.step)));
  const { x } = bars({ ...traffic, series: [...struck].map((group) => ({ group })) }, "", () => 1);
  const incidents = {
    name: "Incident",
    x,
    y: x.map(() => 1.05),
    mode: "markers",
    marker: { symbol: "triangle-down", size: 10, color: colour("alarm") },
    hovertemplate: "Incident<extra></extra>",
  };
  return {
    data: [...shares.map((trace) => ({ ...trace, yhoverformat: ".1%" })), ...(x.length ? [incidents] : [])],
    layout: overTime(traffic, { title: "Share of answers, %", tickformat: ".0%", range: [0, 1.1] }),
  };
}

export function spendFigure(traffic, currency) {
  const priced = traffic.unit === "money";
  const replies = traffic.tiers.length
    ? tierBars(traffic, (own) => own.spent ?? 0)
    : [bars(traffic, "Replies", (row) => row.spent, { color: colour("strong") })];
  const audits = bars(traffic, "Audits", (row) => row.checking, { color: colour("audit") });
  const format = priced ? ",.3~r" : ",";
  return {
    data: [...replies, audits].map((trace) => ({ ...trace, yhoverformat: format })),
    layout: overTime(traffic, {
      title: `${priced ? plain(currency) : "Tokens"} per ${stepName(traffic.step)}`,
      tickformat: format,
    }),
  };
}
