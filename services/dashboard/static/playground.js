// The Playground: one question, raced by the policy and by a fixed strategy.

import { shadowNotice } from "./alerts.js";
import { get, hasKey } from "./api.js";
import { fill, h } from "./dom.js";
import { money, plural } from "./format.js";
import { lane } from "./lane.js";
import { button, field, heading, select, state } from "./parts.js";
import { setSubject } from "./subject.js";

const LEAD =
  "Ask once, and watch the router beside a fixed strategy. Both spend real tokens, and are logged.";
const STORED = "thinkrate.playground";

const number = (value, more) => h("input", { type: "number", min: 1, value, ...more });

/** The tab keeps the last race until it closes or signs out. One too large for its storage is not kept. */
function keep(race) {
  try {
    sessionStorage.setItem(STORED, JSON.stringify(race));
  } catch {
    sessionStorage.removeItem(STORED);
  }
}

function verdict(ours, theirs, currency) {
  const spent = ({ cost, total_tokens }) =>
    cost == null ? plural(total_tokens, "token") : money(cost, currency);
  const compared = ours.answer != null && ours.answer === theirs.answer ? " They gave the same answer." : "";
  return `thinkrate spent ${spent(ours)}, and ${theirs.requested} spent ${spent(theirs)}.${compared}`;
}

/** The controls, set as they were last, or else so that the rival is the router's reference. */
function controls(options, now, last) {
  const settings = [
    now.match && `match ${now.match}`,
    ...options.efforts.map((effort) => `effort ${effort}`),
  ];
  const usual = {
    question: options.example,
    setting: settings[0] || `effort ${now.effort}`,
    rival: now.cascades.length ? "single" : "vote",
    samples: Math.min(Number(now.match?.split(":")[1] ?? 8), now.max_samples),
  };
  const { question, model, setting, rival, samples, limit } = last ?? usual;
  function offer(name) {
    const chosen = inputs.rival.value || rival;
    const option = (value) => h("option", { value, selected: value === chosen }, value);
    fill(inputs.rival, options.strategies[name]?.map(option));
  }
  const inputs = {
    question: h("textarea", { rows: 3, required: true }, question),
    model: select(now.models, model, offer),
    setting: select(settings.filter(Boolean), setting),
    rival: select([]),
    samples: number(samples, { max: now.max_samples, required: true }),
    limit: number(limit, { placeholder: "No limit" }),
  };
  offer(inputs.model.value);
  return inputs;
}

export async function playground({ signal }) {
  const [options, now] = await Promise.all([get("playground", signal), get("now", signal)]);
  if (!now.models.length) {
    return [
      heading("Playground", LEAD),
      h(".card", state("No model is being served", "Check that the upstream engine is running, and reload.")),
    ];
  }
  const last = JSON.parse(sessionStorage.getItem(STORED));
  const inputs = controls(options, now, last?.asked);
  const race = h(
    ".columns.lanes",
    h(".card", state("Nothing asked yet", "Choose Ask, or press Ctrl+Enter in the question.")),
  );
  const outcome = h(".stack");
  let [running, lanes, asked] = [null, [], null];
  // The second click of a double click may come after a quick race has ended.
  const ask = h("button.primary", { onclick: (event) => event.detail > 1 && event.preventDefault() }, "Ask");
  const stop = button("Stop", () => running.abort(), { disabled: true });

  function lay(sides) {
    const draw = () => lanes.forEach((each) => each.draw(Math.max(...lanes.map((other) => other.wait()))));
    lanes = sides.map((side) => lane(side, now.currency, draw));
    setSubject({ Playground: location.host, Model: asked.model, Policy: now.policy });
    fill(
      race,
      lanes.map((each) => each.node),
    );
    fill(outcome);
    draw();
  }

  function conclude() {
    const receipts = lanes.map((each) => each.receipt());
    fill(outcome, receipts.every(Boolean) && h("p.banner", verdict(...receipts, now.currency)));
  }

  const signedIn = hasKey(); // Signing out ends a running race, which must not then be kept.
  const save = () => signedIn === hasKey() && keep({ asked, lanes: lanes.map((each) => each.saved()) });

  async function onsubmit(event) {
    event.preventDefault();
    if (running) return;
    running = new AbortController();
    [ask.disabled, stop.disabled] = [true, false];
    asked = Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, input.value]));
    lay([
      { title: `thinkrate, ${asked.setting}`, strategy: "auto" },
      { title: `Fixed: ${asked.rival}`, strategy: asked.rival },
    ]);
    const own = [
      Object.fromEntries([asked.setting.split(" ")]),
      { strategy: asked.rival, samples: Number(asked.samples) },
    ];
    const body = {
      model: asked.model,
      messages: [{ role: "user", content: asked.question }],
      max_tokens: Number(asked.limit) || undefined,
    };
    const ending = AbortSignal.any([running.signal, signal]);
    await Promise.all(lanes.map((each, place) => each.run({ ...body, thinkrate: own[place] }, ending)));
    [running, ask.disabled, stop.disabled] = [null, false, true];
    conclude();
    if (!signal.aborted) save();
  }

  signal.addEventListener("abort", () => running && save());
  addEventListener("pagehide", () => running && save(), { signal });
  if (last) {
    asked = last.asked;
    lay(last.lanes);
    lanes.forEach((each, place) => each.restore(last.lanes[place], signal));
    conclude();
  }

  const form = h(
    "form.card.stack",
    {
      onsubmit,
      onkeydown: (event) =>
        event.key === "Enter" &&
        (event.ctrlKey || event.metaKey) &&
        (event.preventDefault(), form.requestSubmit()),
    },
    field("Question", inputs.question),
    h(
      ".controls",
      field("Model", inputs.model),
      field("Router's setting", inputs.setting),
      field("Fixed strategy", inputs.rival),
      field("Its samples, at most", inputs.samples),
      field("Tokens a sample", inputs.limit),
      ask,
      stop,
    ),
  );
  return [
    heading("Playground", LEAD),
    shadowNotice(now) && h("p.banner", shadowNotice(now)),
    form,
    outcome,
    race,
  ];
}
