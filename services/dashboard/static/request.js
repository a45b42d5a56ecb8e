// One request: what it asked, what ran, and why.

import { get } from "./api.js";
import { callsOf, tokensOf } from "./calls.js";
import { chart } from "./chart.js";
import { fill, h } from "./dom.js";
import { amount, count, hundredths, moment, percent, thousandths } from "./format.js";
import { card, clipped, field, heading, select, state } from "./parts.js";
import { rating } from "./rating.js";
import { feedbackTile, routingCard, shadowCard, tiles, troubles } from "./request-facts.js";
import { lastList } from "./request-list.js";
import { isRouted } from "./request-rows.js";
import { setSubject } from "./subject.js";
import { exported, numeric, tableOf, text } from "./table.js";
import { decisions, timelineFigure } from "./timeline.js";
import { treeCard } from "./tree.js";

const block = (content) => h("pre", { tabindex: 0 }, content);

function prompt({ prompt, messages }) {
  if (prompt == null)
    return h(
      "p.note",
      "Text is not kept. Start the router with ",
      h("code", "--keep-text"),
      " to see prompts, answers and samples here.",
    );
  return h(
    ".texts",
    block(prompt),
    messages &&
      h("details", h("summary", "The whole conversation"), block(JSON.stringify(messages, null, 2))),
  );
}

function tiersTable({ tiers, tier: replied }, calls, currency) {
  if (!tiers.length) return null;
  const own = (tier) => calls.filter((call) => call.tier === tier.name);
  const answers = (tier) => [...new Set(own(tier).flatMap((call) => call.answer ?? []))].join(", ") || null;
  const part = (tier) =>
    tier.name === replied ? "wrote the reply" : own(tier).length ? "called" : "not called";
  const price = (label, name) =>
    tiers.some((tier) => tier[name] != null) && numeric(label, (tier) => tier[name], amount);
  const priced = tiers.some((tier) => tier.prompt_price != null || tier.completion_price != null);
  const prices = priced ? ` Prices are in ${currency}, for a million tokens.` : "";
  return tableOf(
    { title: "Tiers", note: `Cheapest first. The last is the reference.${prices}` },
    [
      text("Tier", (tier) => tier.name, clipped),
      text("Model", (tier) => tier.model, clipped),
      text("Part", part),
      exported("Answers", answers),
      numeric("Calls", (tier) => own(tier).length, count),
      numeric("Tokens", (tier) => tokensOf(own(tier)), count),
      price("Prompt price", "prompt_price"),
      price("Cached price", "cached_price"),
      price("Cache write price", "cache_write_price"),
      price("Completion price", "completion_price"),
    ],
    tiers,
    (tier) => tier.name === replied,
  );
}

function fieldsTable({ fields, hashed }) {
  const rows = Object.entries(fields).sort((a, b) => a[1] - b[1]);
  const unnamed = hashed ? " With no text kept, only those that vote_on names have their names." : "";
  return (
    rows.length > 0 &&
    tableOf(
      {
        title: "Fields",
        note: `The fields of the reply that were compared, the least sure first.${unnamed}`,
      },
      [text("Field", ([name]) => name, clipped), numeric("Confidence", ([, value]) => value, percent)],
      rows,
    )
  );
}

/** Its lines add up to the request's cost. Requests that an earlier version logged have none. */
function billColumns({ costs, cost }, currency) {
  const line = (name) => (call) => costs[call.index] && (costs[call.index][name] ?? 0);
  const ifAny = (label, name) => costs.some((own) => own[name]) && numeric(label, line(name), count);
  const billed = (value, call) => [amount(value), line("billed")(call) ? h("small", "as billed") : null];
  return (
    costs.length > 0 && [
      numeric("Prompt tokens", line("prompt_tokens"), count),
      ifAny("Read from cache", "cached_tokens"),
      ifAny("Written to cache", "written_tokens"),
      cost != null && numeric(`Cost, ${currency}`, line("cost"), billed),
    ]
  );
}

const callsTable = (entry, calls, currency) =>
  tableOf(
    { title: "Calls", empty: h("p.note", "No call started.") },
    [
      text("Call", (call) => call.name),
      exported("Tier", (call) => call.tier),
      text("Ended", (call) => (call.returned ? `${call.end}, returned` : call.end)),
      text("Answer", (call) => call.answer, clipped),
      numeric("Began at token", (call) => call.start, count),
      numeric("Tokens", (call) => call.tokens, count),
      billColumns(entry, currency),
      numeric("Seconds", (call) => call.seconds, hundredths),
      calls.some((call) => call.score != null) && numeric("Score", (call) => call.score, thousandths),
      exported("Text", (call) => call.text),
    ],
    calls,
    (call) => call.returned,
  );

function texts(calls) {
  const whole = ({ text, tool_calls }) =>
    [text, tool_calls && JSON.stringify(tool_calls, null, 2)].filter(Boolean).join("\n");
  const written = calls.filter(whole);
  if (!written.length) return null;
  const first = written.find((call) => call.returned) ?? written[0];
  const shown = block(whole(first));
  const options = written.map((call) => [call.index, call.returned ? `${call.name}, returned` : call.name]);
  const choice = field(
    "Call",
    select(options, first.index, (index) => fill(shown, whole(calls[index]))),
  );
  return card({ title: "What the model wrote", action: choice }, shown);
}

/** The router takes feedback only from the key that made the request. */
function feedback(entry, key) {
  let shown = feedbackTile(entry);
  const onrate = (reward) => shown.replaceWith((shown = feedbackTile({ reward })));
  const form =
    entry.key === key
      ? rating(entry.id, entry.reward, onrate)
      : h("p.note", `Only the key ${entry.key} can rate this answer.`);
  return [shown, form];
}

export async function request({ argument, signal }) {
  const [entry, now] = await Promise.all([
    get("request", signal, { id: decodeURIComponent(argument) }),
    get("now", signal),
  ]);
  const [calls, began] = [callsOf(entry), `${moment(entry.time)} UTC`];
  const [rated, form] = isRouted(entry) && entry.outcome === "answered" ? feedback(entry, now.key) : [];
  setSubject({ Request: entry.id, Began: began, Model: entry.model, Task: entry.task, Policy: entry.policy });
  const top = [
    heading(
      "One request",
      [`${began} · `, h("code", entry.id)],
      h("a", { href: lastList }, "Back to the list"),
    ),
    troubles(entry),
    h(".tiles", tiles(entry, calls, now.currency), rated),
    form,
  ];
  if (!isRouted(entry)) return [top, routingCard(entry)];

  const timeline = chart({
    title: "Timeline",
    note: "Each call, with its answer. Dotted lines are decisions.",
    empty: state("No call started", "The decisions say why."),
    height: 160,
  });
  timeline.draw(calls.length > 0 && ((width) => timelineFigure({ ...entry, calls }, width)));
  const ending = entry.outcome === "answered" ? entry.reason : null;
  return [
    top,
    h(
      ".columns.with-side",
      h(
        ".stack",
        card({ title: "Prompt" }, prompt(entry)),
        timeline.node,
        tiersTable(entry, calls, now.currency),
        fieldsTable(entry),
        texts(calls),
      ),
      h(
        ".stack",
        routingCard(entry, now.currency),
        shadowCard(entry, now.currency),
        card(
          {
            title: "Decisions",
            note: "Time is counted in tokens. Only the calls listed as begun were made.",
          },
          decisions({ calls, notes: entry.notes, reason: ending }),
        ),
      ),
    ),
    treeCard(calls),
    callsTable(entry, calls, now.currency),
  ];
}
