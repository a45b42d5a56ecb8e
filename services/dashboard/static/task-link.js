// The way to a task's page.

import { link } from "./address.js";
import { h } from "./dom.js";

/** Without a key or a model, the page finds them. */
export const taskAddress = ({ task, key, model }) =>
  link(`tasks/${encodeURIComponent(task)}`, { key, model });

export const taskLink = (own) => h("a.name", { href: taskAddress(own) }, own.label ?? own.task);
