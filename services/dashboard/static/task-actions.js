// An admin's buttons on a task's page: name it, pin it, lift the pin, and reset it.

import { queryOf } from "./address.js";
import { post, put } from "./api.js";
import { confirm } from "./confirm.js";
import { h } from "./dom.js";
import { button, field, select } from "./parts.js";

const pathOf = ({ task, key, model }, action = "") =>
  `admin/tasks/${encodeURIComponent(task)}${action}?${queryOf({ key, model })}`;

function naming(task) {
  const input = h("input", { value: task.label, maxlength: 80, placeholder: task.task, autocomplete: "off" });
  return {
    verb: "Name",
    content: [
      h("p", `Pages and reports will show this name. Clients and rules still use ${task.task}.`),
      field("Name, or nothing to remove it", input),
    ],
    send: () => put(pathOf(task), { label: input.value.trim() || null }),
  };
}

function pinning(task) {
  const reference = task.tiers.at(-1);
  const options = task.tiers.map((tier) => [tier, tier === reference ? `${tier}, the reference` : tier]);
  const warning = h("p.problem");
  const tier = select(options, reference, (chosen) => {
    warning.textContent = chosen === reference ? "" : `${chosen} will answer even where audits show a loss.`;
  });
  return {
    verb: "Pin",
    content: [
      h("p", "Send all of this task's requests to one tier, on every replica, until the pin is lifted?"),
      field("Tier", tier),
      warning,
    ],
    send: () => put(pathOf(task), { tier: tier.value }),
  };
}

const unpinning = (task) => ({
  verb: "Unpin",
  content: h("p", `Lift the pin to ${task.pin}? Cheaper tiers then answer only where audits allow it.`),
  send: () => put(pathOf(task), { tier: null }),
});

const resetting = (task) => ({
  verb: "Reset",
  content: h(
    "p",
    "Forget what audits have shown of this task, on every replica? Cheaper tiers must then earn trust again. ",
    "Its student's examples, if it has any, are erased. Its figures, its name and any pin stay.",
  ),
  send: () => post(pathOf(task, "/reset"), {}),
});

export function actions(task, admin, done) {
  if (!admin) return h("p.note", "Naming, pinning and resetting need an admin's key.");
  const action = (make) => button(make(task).verb, () => confirm(make(task), done));
  const pin = task.pinned_by === "admin" ? unpinning : pinning;
  return [
    [naming, ...(task.tiers.length ? [pin, resetting] : [])].map(action),
    task.pinned_by === "rules" && h("p.note", "Its rules in the config file pin it. Lift that pin there."),
  ];
}
