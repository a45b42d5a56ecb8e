// What the open view is of. Every export carries it, since a file outlives the page that explained it.

import { day, moment } from "./format.js";

let subject = {};

export const setSubject = (facts) => void (subject = facts);

/** A card that is of something else than its view gives its own `facts`. */
export const about = (facts = subject) =>
  Object.entries({ ...facts, Exported: `${moment(Date.now() / 1000)} UTC` })
    .filter(([, value]) => value)
    .map(([name, value]) => `${name}: ${value}`);

export const fileName = (title) =>
  `thinkrate-${title.toLowerCase().replace(/[^a-z0-9]+/g, "-")}-${day(Date.now() / 1000)}`;

/** For a view of the log. */
export const trafficSubject = (now, since) => ({
  Router: location.host,
  "Serving policy": now.policy,
  "Served models": now.models.join(", "),
  Traffic: now.admin ? "every key's" : `of the key ${now.key}`,
  Since: since && `${moment(since)} UTC`,
});
