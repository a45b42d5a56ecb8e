// One colour and one marker for each strategy, in every view. The colours are in colours.css.

import { h } from "./dom.js";

const MARKS = new Map([
  ["auto", ["circle", ""]],
  ["single", ["square", ""]],
  ["cascade", ["circle", ""]],
  ["tier", ["square", ""]],
  ["vote", ["diamond", ""]],
  ["race", ["triangle-up", ""]],
  ["first_finish", ["triangle-left", ""]],
  ["last_finish", ["triangle-right", ""]],
  ["best_of_n", ["star", "/"]],
  ["beam", ["pentagon", "\\"]],
  ["dvts", ["hexagon", "x"]],
  ["self_refine", ["cross", "-"]],
  ["budget_forcing", ["x", "|"]],
  ["thought_penalty", ["bowtie", "+"]],
  ["tree_of_thoughts", ["hourglass", "."]],
  ["weighted_vote", ["diamond-wide", "/"]],
  ["reasoning", ["hexagram", "\\"]],
  ["forced_race", ["triangle-down", "|"]],
  ["vote_refine", ["diamond-tall", "-"]],
  ["checked_steps", ["octagon", "+"]],
]);
const NAMES = [...MARKS.keys()];
const resolved = new Map();

/** An arm, such as `vote:samples=8`, looks like its strategy. */
const family = (arm) => NAMES.find((name) => name === arm.split(":")[0]) ?? "muted";

/** A colour of the style sheet, as the current theme resolves it. */
export function colour(name, opacity = 1) {
  const key = `${document.documentElement.dataset.theme} ${name}`;
  if (!resolved.has(key)) {
    const probe = document.body.appendChild(h("span"));
    probe.style.color = `var(--${name})`;
    resolved.set(
      key,
      getComputedStyle(probe)
        .color.match(/[\d.]+/g)
        .slice(0, 3),
    );
    probe.remove();
  }
  return `rgba(${resolved.get(key)},${opacity})`;
}

export const colourOf = (strategy, opacity) => colour(family(strategy), opacity);
const TIER_COLOURS = [
  "auto",
  "race",
  "first_finish",
  "last_finish",
  "vote",
  "tree_of_thoughts",
  "budget_forcing",
];
/** Of a cascade's tiers, the cheap ones are in colour, and the reference is grey. */
export const tierColour = (place, tiers) =>
  colour(place === tiers - 1 ? "medium" : TIER_COLOURS[place % TIER_COLOURS.length]);
export const symbolOf = (strategy) => MARKS.get(family(strategy))?.[0] ?? "circle-open";
export const inOrder = (strategies) => [...strategies].sort((a, b) => NAMES.indexOf(a) - NAMES.indexOf(b));

/** A bar's fill. Not every reader can tell so many colours apart, so the rarer ones are hatched too. */
export function fillOf(strategy) {
  const shape = MARKS.get(family(strategy))?.[1] ?? "";
  return { color: colourOf(strategy), pattern: { shape, fillmode: "overlay", size: 6 } };
}

export function chip(strategy, label = strategy) {
  const node = h("span.chip", label);
  node.style.setProperty("--chip", `var(--${family(strategy)})`);
  return node;
}
