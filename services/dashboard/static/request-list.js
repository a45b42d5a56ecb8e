// The log's requests, with filters, orders and a search by id.

import { here, keepPlace, link, place } from "./address.js";
import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { inOrder } from "./palette.js";
import { button, heading, lookUp, picker, state } from "./parts.js";
import { addressOf, columns, words } from "./request-rows.js";
import { setSubject, trafficSubject } from "./subject.js";
import { table } from "./table.js";

const PAGE = 50;
const MOST_A_CALL = 1000;
const ORDERS = {
  newest: "Newest",
  cost: "Most expensive",
  tokens: "Most tokens",
  seconds: "Slowest",
  confidence: "Least confident",
  reward: "Worst rated",
};
const either = (yes, no) => [
  ["true", yes],
  ["false", no],
];

/** The list as the reader last had it, for a request's page to lead back to. */
export let lastList = "#requests";

const search = () =>
  lookUp({ label: "Response id", verb: "Open", placeholder: "chatcmpl-…" }, (id) => {
    location.hash = addressOf(id);
  });

function filterPickers(choices, onchange) {
  const { params } = here();
  // A link may name a value that the totals do not have, and the list must then be empty, not unfiltered.
  const named = (name, values = choices[name]) => [...new Set([...values, params[name]].filter(Boolean))];
  const filters = [
    ["Status", "failed", either("Failed", "Not failed")],
    ["Task", "task", named("task")],
    ["Model", "model", named("model")],
    (choices.key.length > 1 || params.key) && ["Key", "key", named("key")],
    ["Asked for", "requested", inOrder(named("requested"))],
    ["Ran", "strategy", inOrder(named("strategy"))],
    ["Rated", "rated", either("Yes", "No")],
    ["Audited", "audited", either("Yes", "No")],
  ];
  return filters
    .filter(Boolean)
    .map(([label, name, options]) => [
      name,
      picker({ label, name, options: [["", "Any"], ...options] }, onchange),
    ]);
}

/** Go on from `{rows, next}` until there are `wanted` rows. A store may look through a page and find nothing. */
async function newest(filters, { rows, next }, wanted, signal, report) {
  while (next !== null && rows.length < wanted) {
    const limit = Math.min(wanted - rows.length, MOST_A_CALL);
    const page = await get("requests", signal, { ...filters, before: next, limit });
    [rows, next] = [rows.concat(page.rows), page.next];
    report?.(rows.length);
  }
  return { rows, next, more: next !== null };
}

export async function requestList({ signal }) {
  const [choices, now] = await Promise.all([get("filters", signal), get("now", signal)]);
  const changed = () => update({ rows: [] }, PAGE);
  const pickers = filterPickers(choices, changed);
  const order = picker(
    { label: "Order", name: "order", options: Object.entries(ORDERS), usual: "newest" },
    changed,
  );
  const filters = () => Object.fromEntries(pickers.map(([name, own]) => [name, own.value]));
  const list = table({
    title: "Logged requests",
    note: "Choose a time to open its request. The CSV holds every request that matches, newest first.",
    empty: state(
      "No requests found",
      "Loosen the filters, or ",
      h("a", { href: "#playground" }, "ask a question in the Playground"),
      ".",
    ),
    most: Infinity,
    detail: words,
    async everything(report) {
      const { rows } = await newest(filters(), { rows: [] }, Infinity, signal, report);
      return [columns(rows, now.currency), rows];
    },
  });
  const [problem, scope] = [h("p.banner.alarm.stale", { role: "alert" }), h("p.note")];
  const more = button("Show more", () => update(shown, shown.rows.length + PAGE));
  let [shown, asked] = [null, 0];

  async function load(from, wanted) {
    const turn = ++asked;
    const chosen = Object.entries(filters()).filter(([, value]) => value);
    lastList = link("requests", here().params);
    keepPlace("rows", wanted);
    const sorted = order.value !== "newest";
    const found = sorted
      ? await get("requests", signal, {
          ...filters(),
          order: order.value,
          limit: Math.min(wanted, MOST_A_CALL),
        })
      : await newest(filters(), from, wanted, signal);
    if (turn !== asked) return;
    shown = found;
    more.hidden = !found.more || (sorted && wanted >= MOST_A_CALL);
    fill(
      scope,
      found.among && `Only the latest ${count(found.among)} requests that match are put in this order.`,
    );
    setSubject({
      ...trafficSubject(now),
      Filters: chosen.map((pair) => pair.join(" = ")).join(", ") || "none",
    });
    list.draw(columns(found.rows, now.currency), found.rows);
  }

  const update = (from, wanted) =>
    load(from, wanted).then(
      () => fill(problem),
      (error) => fill(problem, `The list below is not what you asked for. ${error.message}`),
    );

  await load({ rows: [] }, place("rows") ?? PAGE);
  return [
    heading("Requests", "Open one to see its samples, and why each was bought or cancelled.", search()),
    h(
      ".controls.filters",
      order.node,
      pickers.map(([, own]) => own.node),
    ),
    problem,
    list.node,
    h(".controls", more, scope),
  ];
}
