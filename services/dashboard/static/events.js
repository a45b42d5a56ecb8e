// Tasks' events as banners: each gain or loss of trust, each failing tier, and each pin.

import { h } from "./dom.js";
import { moment, plural } from "./format.js";
import { taskLink } from "./task-link.js";

function banner(events, { noun, label, style, shown }, when) {
  const item = (event) => h("li", `${moment(event.time)} UTC, task `, taskLink(event), `: ${event.text}`);
  return (
    events.length > 0 &&
    h(
      style,
      { role: "group", "aria-label": label },
      h("strong", `${plural(events.length, noun)} ${when}.`),
      events.length > shown && ` The latest ${shown} are below. Each task's page has all of its own.`,
      h("ul", events.slice(0, shown).map(item)),
    )
  );
}

const INCIDENTS = { noun: "incident", label: "Incidents", style: ".banner.alarm", shown: 10 };
const OTHERS = { noun: "change", label: "Changes of route", style: ".banner", shown: 3 };

/** `events` are the latest first. */
export const eventBanners = (events, when) => [
  banner(
    events.filter((event) => event.incident),
    INCIDENTS,
    when,
  ),
  banner(
    events.filter((event) => !event.incident),
    OTHERS,
    `of route ${when}`,
  ),
];
