// One task: its route, its figures over time, its events, what audits show, and an admin's say over it.

import { here, link } from "./address.js";
import { modeBanners } from "./alerts.js";
import { get } from "./api.js";
import { chart } from "./chart.js";
import { fill, h } from "./dom.js";
import { moment } from "./format.js";
import { periodPicker } from "./overview.js";
import { taskFigures } from "./overview-tasks.js";
import { card, heading, state } from "./parts.js";
import { keepCurrent, onChange } from "./refresh.js";
import { setSubject, trafficSubject } from "./subject.js";
import { tableOf, text } from "./table.js";
import { actions } from "./task-actions.js";
import { changesCard } from "./task-changes.js";
import { seriesOf, sharesFigure, spendFigure } from "./task-charts.js";
import { taskLink } from "./task-link.js";
import { eventsTable, fieldsTable, recallTable } from "./task-tables.js";

const choices = (name, tasks) => [
  heading(name, "Several keys or models have this task. Each has its own evidence."),
  tableOf(
    { title: "Choose one" },
    [
      text(
        "Task",
        (row) => row.task,
        (_, row) => taskLink(row),
      ),
      text("Model", (row) => row.model),
      text("Key", (row) => row.key),
    ],
    tasks,
  ),
];

/** The period's last incident, and the last event if that is another. */
function banners(events) {
  const shown = new Set([events.find((event) => event.incident), events[0]].filter(Boolean));
  return [...shown].map((event) =>
    h(event.incident ? "p.banner.alarm" : "p.banner", h("strong", `${moment(event.time)} UTC. `), event.text),
  );
}

const waysCard = (ways) =>
  card(
    { title: "What would let it save more" },
    ways.length
      ? h(
          "ul.steps",
          ways.map((way) => h("li", way)),
        )
      : h("p.note", "Nothing that its audits show."),
  );

function templateCard({ template, keeps_text }) {
  const unkept = [
    "Start the router with ",
    h("code", "--keep-text"),
    " to see it, and to rate changed answers.",
  ];
  return card(
    {
      title: "Template",
      note: template.length > 0 && "What its latest prompts share. {…} stands for what varies.",
    },
    template.length
      ? h(
          ".texts",
          template.map(({ role, text }) => [h("h3", role), h("pre", { tabindex: 0 }, text)]),
        )
      : h("p.note", keeps_text ? "It shows once the log has three different prompts." : unkept),
  );
}

function charts() {
  const empty = () => state("No requests in this period");
  const shares = chart({ title: "Which tiers answered", empty: empty(), height: 240 });
  const spend = chart({ title: "Spend", empty: empty(), height: 240 });
  const node = h(".columns");
  const draw = onChange(({ traffic, currency }) => {
    fill(node, traffic.tiers.length > 0 && shares.node, spend.node);
    shares.draw(traffic.series.length > 0 && (() => sharesFigure(traffic)));
    spend.draw(traffic.series.length > 0 && (() => spendFigure(traffic, currency)));
  });
  return { node, draw };
}

/** A part of the page that is drawn again only when what it shows has changed. */
function part(selector, nodes) {
  const node = h(selector);
  return { node, draw: onChange((value) => fill(node, nodes(value))) };
}

async function page({ task: name, key, model }, asked, signal) {
  const update = () => current.update();
  const [period, plots, changes] = [periodPicker(update), charts(), changesCard(signal)];
  const title = part("span", (label) => label ?? name);
  const route = part("p.route", (sentence) => sentence);
  const buttons = part(".controls", ({ admin, ...task }) => actions(task, admin, update));
  const [notices, modes] = [part(".stack", banners), h(".stack")];
  const figures = part(".stack.groups", ({ groups, ...now }) =>
    groups.map((own) => taskFigures(own, groups, now)),
  );
  const ways = part(".side", waysCard);
  const events = part(".side", eventsTable);
  const audits = part(".columns.stacked.top", (found) => [recallTable(found), fieldsTable(found)]);
  const template = part(".side", templateCard);

  const current = await keepCurrent({
    signal,
    seconds: 15,
    read: () =>
      Promise.all([get("task", signal, { name, key, model, period: period.value }), get("now", signal)]),
    draw([task, now]) {
      const { label, tiers, pin, pinned_by, findings } = task;
      setSubject({
        ...trafficSubject(now, task.since),
        Traffic: `of the key ${key}`,
        Task: name,
        Model: model,
      });
      document.title = `${label ?? name} · thinkrate`;
      title.draw(label);
      route.draw(task.route);
      buttons.draw({ task: name, key, model, label, tiers, pin, pinned_by, admin: now.admin });
      fill(modes, modeBanners(now));
      notices.draw(task.events.filter((event) => event.time >= task.since));
      figures.draw({ groups: task.groups, currency: now.currency, shadow: now.shadow });
      plots.draw({ traffic: seriesOf(task), currency: now.currency });
      ways.draw(task.ways_to_save);
      events.draw(task.events);
      audits.draw({ ...findings, changes: null });
      changes.draw(findings.changes);
      template.draw({ template: task.template, keeps_text: task.keeps_text });
    },
  });
  const requests = h("a", { href: link("requests", { task: name, key, model }) }, "Its requests");
  const pooled = asked !== name && asked !== title.node.textContent;
  return [
    heading(title.node, ["Task ", h("code", name), `, model ${model}, key ${key}. `, requests], period.node),
    current.warning,
    pooled &&
      h("p.banner.caution", `The template ${asked} is still rare, so it is counted with others here.`),
    h("section.card.route-card", { role: "group", "aria-label": "Route" }, route.node, buttons.node),
    notices.node,
    modes,
    figures.node,
    plots.node,
    h(".columns", ways.node, events.node),
    changes.node,
    audits.node,
    template.node,
  ];
}

export async function task({ argument, signal }) {
  const [name, { key, model }] = [decodeURIComponent(argument), here().params];
  const { tasks } = await get("tasks", signal, { name, key, model });
  return tasks.length > 1 ? choices(name, tasks) : page(tasks[0], name, signal);
}
