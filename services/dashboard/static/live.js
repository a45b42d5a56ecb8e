// The Live view: traffic from the log's totals, and the load at this moment.

import { alerts } from "./alerts.js";
import { get } from "./api.js";
import { chart } from "./chart.js";
import { fill, h } from "./dom.js";
import { eventBanners } from "./events.js";
import { latencyFigure, mixFigure, qualityFigure, requestsFigure, tokensFigure } from "./live-charts.js";
import { loadCards } from "./live-load.js";
import { spendTable } from "./live-spend.js";
import { qualityTiles, trafficTiles } from "./live-tiles.js";
import { heading, picker, state } from "./parts.js";
import { keepCurrent, onChange } from "./refresh.js";
import { setSubject, trafficSubject } from "./subject.js";

const PERIODS = {
  hour: "Last hour",
  hours: "Last 6 hours",
  week: "Last 7 days",
  month: "Last 30 days",
  year: "Last 365 days",
};

/** Each chart, with its figure and whether the traffic has anything for it. */
function charts() {
  const unanswered = () => state("No request was answered in this period");
  const unrated = state(
    "No feedback or audits in this period",
    "Rate an answer on its request's page, or post rewards to /v1/feedback.",
  );
  return [
    [chart({ title: "Requests" }), requestsFigure, ({ total }) => total.all],
    [chart({ title: "Completion tokens" }), tokensFigure, ({ total }) => total.all],
    [
      chart({
        title: "What ran, by difficulty",
        note: "Where a client left the choice to the router, this is what its choice amounted to.",
        empty: state("No routed request was answered in this period"),
      }),
      mixFigure,
      ({ mix }) => mix.length,
    ],
    [
      chart({ title: "Latency", note: "Of the requests that were answered.", empty: unanswered() }),
      latencyFigure,
      ({ total }) => total.requests,
    ],
    [
      chart({ title: "Feedback and audits", empty: unrated, height: 240 }),
      qualityFigure,
      ({ total }) => total.feedback + total.audits,
    ],
  ];
}

export async function live({ signal }) {
  const update = () => current.update();
  const [plots, spend, load] = [charts(), spendTable(update), loadCards()];
  const [tiles, quality, scope, notices] = [h(".tiles"), h(".tiles.three"), h("span"), h(".stack")];
  const period = picker(
    { label: "Period", name: "period", options: Object.entries(PERIODS), usual: "hour" },
    update,
  );
  const nodes = plots.map(([plot]) => plot.node);
  const full = h(
    ".stack",
    h(".columns", nodes.slice(0, 2)),
    h(".columns", nodes.slice(2, 4)),
    quality,
    nodes[4],
    spend.node,
  );
  const playground = h("a", { href: "#playground" }, "ask a question in the Playground");
  const blank = h(
    ".card",
    state(
      "No requests in this period",
      "Choose a longer one, point a client at this router's /v1, or ",
      playground,
      ".",
    ),
  );

  const drawTraffic = onChange((traffic) => {
    full.hidden = tiles.hidden = !traffic.total.all;
    blank.hidden = !full.hidden;
    fill(tiles, trafficTiles(traffic));
    fill(quality, qualityTiles(traffic));
    spend.draw(traffic);
    for (const [plot, figure, has] of plots) plot.draw(has(traffic) && (() => figure(traffic)));
  });

  const current = await keepCurrent({
    signal,
    seconds: 5,
    read: () =>
      Promise.all([
        get("traffic", signal, { period: period.value, by: spend.by.value }),
        get("now", signal),
        get("failures", signal),
      ]),
    draw([traffic, now, failures]) {
      setSubject(trafficSubject(now, traffic.since));
      fill(
        scope,
        traffic.key == null ? "Every key's traffic" : `The traffic of the key ${traffic.key}`,
        ", on every replica that shares this log.",
      );
      fill(notices, alerts(now, failures), eventBanners(now.events, "in the last hour"));
      load.draw(now);
      drawTraffic({
        ...traffic,
        currency: now.currency,
        auditShare: now.audits,
        cascades: now.cascades,
        shadow: now.shadow,
      });
    },
  });
  return [heading("Live", scope, period.node), current.warning, notices, tiles, load.node, blank, full];
}
