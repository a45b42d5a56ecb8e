// What an operator should know before reading any figure: failures, and modes that hold routing back.

import { link } from "./address.js";
import { h } from "./dom.js";
import { count, plural, share } from "./format.js";
import { addressOf } from "./request-rows.js";

const failed = ({ failed, requests, minutes, latest }) => [
  h("strong", `${count(failed)} of ${plural(requests, "request")} failed in the last ${minutes} minutes. `),
  latest && `The latest, with status ${latest.status}: ${latest.error ?? "no message was kept."} `,
  h("a", { href: link("requests", { failed: true }) }, "See the failed requests"),
];

const stoodIn = ({ model, reference, failed, requests, latest }) => [
  h(
    "strong",
    `The reference ${reference} failed on ${count(failed)} of the latest ${plural(requests, "request")} to ${model}. `,
  ),
  "A cheaper tier answered instead, so cost and latency look better, and answers may be worse. ",
  h("a", { href: addressOf(latest) }, "See the latest"),
];

export const shadowNotice = ({ shadow }) =>
  shadow != null &&
  `Shadow mode is on (--shadow): clients get the reference's reply. On ${share(shadow)} of requests, the router also finds out what it would have done.`;

export function alerts(now, failures) {
  const faults = [
    failures.failed > 0 && failed(failures),
    ...failures.references.map(stoodIn),
    now.engines_down > 0 && `${plural(now.engines_down, "engine")} cannot be reached. See the engine's log.`,
    ...Object.entries(now.failing).map(([chore, why]) => `The router cannot ${chore}: ${why}`),
  ];
  return [faults.filter(Boolean).map((fault) => h("p.banner.alarm", fault)), modeBanners(now)];
}

export function modeBanners(now) {
  const modes = [
    now.pass_through && "Pass-through is on: every request takes one sample. Turn it off at /admin/routing.",
    shadowNotice(now),
    now.rollout < 1 &&
      `A rollout is on (--rollout): ${share(1 - now.rollout)} of eligible requests take one sample, as a control group.`,
    now.draining && "This replica is shutting down.",
  ];
  return modes.filter(Boolean).map((mode) => h("p.banner", mode));
}
