// A task's changed answers, one at a time beside the reference's, each rated with one key.

import { post } from "./api.js";
import { fill, h } from "./dom.js";
import { count, moment } from "./format.js";
import { button, card } from "./parts.js";
import { addressOf } from "./request-rows.js";

const VERDICTS = ["cheap", "reference", "both", "neither"];
const MOVES = { ArrowLeft: -1, ArrowRight: 1 };
const wordsOf = (text) => text.split(/([\p{L}\p{N}_]+)/u);

/** Mark the words that the other reply lacks. */
function against(text, other) {
  const theirs = new Set(wordsOf(other));
  return wordsOf(text).map((part, place) => (place % 2 && !theirs.has(part) ? h("mark", part) : part));
}

function sides({ tier, text, reference, reference_text, routed, in_shadow }) {
  const side = (title, part, own, other) =>
    h(
      "div",
      { role: "group", "aria-label": title },
      h("h3", title, h("span", ` · ${part}`)),
      h("pre", { tabindex: 0 }, against(own, other)),
    );
  const served = routed && !in_shadow;
  const cheap = served ? "the client got this" : routed ? "the client would get this" : "not returned";
  return h(
    ".columns.pair",
    side(tier, cheap, text, reference_text),
    side(reference, "the reference", reference_text, text),
  );
}

/** `draw` takes the latest changes. The one on the screen stays there, even if it is no longer among them. */
export function changesCard(signal) {
  const [body, progress, status] = [h(".stack.change"), h("span.note"), h("span.note", { role: "status" })];
  const given = new Map();
  let [changes, current, saving] = [[], null, false];
  const verdictOf = (change) => given.get(change.id) ?? change.verdict;
  const buttons = VERDICTS.map((verdict) => button("", () => rate(verdict)));
  const [earlier, later] = [
    button("←", () => move(-1), { class: "quiet", "aria-label": "Previous changed answer" }),
    button("→", () => move(1), { class: "quiet", "aria-label": "Next changed answer" }),
  ];
  const node = card(
    {
      title: "Changed answers",
      note: "Press 1 to 4 to say which is right. That corrects the task's evidence, and is kept apart from feedback.",
      action: h(".controls.rating", progress, earlier, later),
    },
    h(".stack", body, h(".controls.rating", { role: "group", "aria-label": "Verdict" }, buttons, status)),
  );

  function mark() {
    const place = changes.indexOf(current);
    const labels = [`${current.tier} is right`, `${current.reference} is right`, "Both are", "Neither is"];
    buttons.forEach((each, number) => {
      fill(each, h("kbd", number + 1), " ", labels[number]);
      each.setAttribute("aria-pressed", VERDICTS[number] === verdictOf(current));
    });
    [earlier.disabled, later.disabled] = [place === 0, place === changes.length - 1];
    fill(
      progress,
      `${place + 1} of ${count(changes.length)}, ${count(changes.filter(verdictOf).length)} rated`,
    );
  }

  function show(change) {
    current = change;
    fill(
      body,
      h(
        "div",
        h(
          "h3",
          "Prompt",
          h("span", " · ", h("a", { href: addressOf(change.id) }, `${moment(change.time)} UTC`)),
        ),
        h("pre.prompt", { tabindex: 0 }, change.prompt),
      ),
      sides(change),
      change.fields.length > 0 && h("p.note", `They differ in: ${change.fields.join(", ")}.`),
    );
    mark();
  }

  function move(step) {
    const next = changes[changes.indexOf(current) + step];
    if (next) show(next);
  }

  async function rate(verdict) {
    if (saving) return;
    const { id } = current;
    saving = true;
    try {
      const { counted } = await post("dashboard/api/verdict", { id, verdict });
      given.set(id, verdict);
      const unrated = [...changes.slice(changes.indexOf(current)), ...changes].find(
        (each) => !verdictOf(each),
      );
      fill(
        status,
        counted ? "Saved." : "Saved, but that audit is no longer in the task's evidence.",
        !unrated && " All are rated.",
      );
      show(unrated ?? current);
    } catch (error) {
      fill(status, h("span.problem", `Not saved. ${error.message}`));
    }
    saving = false;
  }

  /** A key rates only what the reader can see, and never while they type. */
  function onkey(event) {
    const { top, bottom } = body.getBoundingClientRect();
    const typing = event.target.closest("input, select, textarea") || document.querySelector("dialog");
    const held = event.repeat || event.ctrlKey || event.metaKey || event.altKey;
    if (!current || typing || held || bottom <= 0 || top >= innerHeight) return;
    if (VERDICTS[event.key - 1]) rate(VERDICTS[event.key - 1]);
    else if (MOVES[event.key]) move(MOVES[event.key]);
  }
  document.addEventListener("keydown", onkey, { signal });

  function draw(latest) {
    const others = latest.map((change) => (change.id === current?.id ? current : change));
    changes = current && !others.includes(current) ? [...others, current] : others;
    node.hidden = !changes.length;
    if (current) mark();
    else if (changes.length) show(changes.find((change) => !verdictOf(change)) ?? changes[0]);
  }
  return { node, draw };
}
