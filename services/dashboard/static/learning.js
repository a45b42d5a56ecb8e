// The Learning view: the bandit by task, the policy's versions, and its predictor.

import { get } from "./api.js";
import { armCards, taskName, tasksCard } from "./arms.js";
import { exportedSubject, slicesOf } from "./curves.js";
import { fill, h } from "./dom.js";
import { auditsOff } from "./live-tiles.js";
import { card, heading, picker, state } from "./parts.js";
import { calibrationCard, featuresCard } from "./predictor.js";
import { setSubject, trafficSubject } from "./subject.js";
import { trialCard, versionsCard } from "./versions.js";

/** Why the bandit is choosing for no request now, whatever it has learned. */
const idle = ({ pass_through, shadow, match }) =>
  (pass_through && "pass-through is on") ||
  (shadow != null && "shadow mode is on (--shadow)") ||
  (match && `the router matches a vote (--match ${match})`);

function unlearned(now) {
  const off = ["Every request gets the frozen policy, because of ", h("code", "--no-bandit"), "."];
  const waiting = [
    "It learns from requests that leave the depth of a vote to the router, once they get feedback at /v1/feedback or an audit. ",
    now.cascades.length > 0 && "A cascade learns which tiers to trust on its own: see each task's page.",
  ];
  return card(
    { title: "Learned against frozen" },
    now.bandit ? state("The bandit has seen no traffic yet", waiting) : state("The bandit is off", off),
  );
}

function bandit(tasks, now) {
  const body = h(".stack");
  const names = tasks.map(taskName);
  const choice = picker({ label: "Task", name: "task", options: names, usual: names[0] }, draw);

  function draw() {
    const chosen = tasks[names.indexOf(choice.value)];
    const focused = choice.node.contains(document.activeElement);
    fill(body, tasksCard(tasks, chosen, now.effort), armCards(chosen, tasks.length > 1 && choice.node));
    if (focused) choice.node.control.focus();
  }
  if (tasks.length) draw();
  const why = now.bandit && idle(now);
  return [
    why && h("p.banner.caution", `The bandit has no say in ordinary requests while ${why}.`),
    now.bandit && !now.audits && h("p.banner", "The bandit learns from feedback alone. ", auditsOff(now)),
    tasks.length ? body : unlearned(now),
  ];
}

export async function learning({ signal }) {
  const [lead, body] = [h("span"), h(".stack")];
  const problem = h("p.banner.alarm.stale", { role: "alert" });

  async function load() {
    const [found, now, trial, traffic, curves] = await Promise.all([
      get("learning", signal),
      get("now", signal),
      get("trial", signal),
      get("traffic", signal, { period: "month", by: "policy" }),
      get("frontier", signal),
    ]);
    const versions = found.versions.map((each) => ({
      ...each,
      traffic: traffic.spend.find((row) => row.group === each.name),
    }));
    const [whole] = slicesOf(curves.evaluations);
    setSubject(trafficSubject(now));
    fill(lead, h("span.badge", `Policy ${found.policy}`), ` ${found.verdict}`);
    fill(
      body,
      bandit(found.tasks, now),
      trialCard(trial.results, found, now.currency),
      versionsCard({ ...found, versions, admin: now.admin, currency: now.currency }, reload),
      h(
        ".columns",
        calibrationCard(whole.slice.calibration, exportedSubject(whole, curves)),
        featuresCard(found.importances, found.policy),
      ),
    );
  }
  const reload = () =>
    load().then(
      () => fill(problem),
      (error) => fill(problem, `What follows is not current. ${error.message}`),
    );

  await load();
  return [heading("What the router has learned", lead), problem, body];
}
