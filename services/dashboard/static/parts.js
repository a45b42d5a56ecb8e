// The pieces that views are laid out from.

import { here, remember } from "./address.js";
import { h } from "./dom.js";
import { NONE } from "./format.js";

export const heading = (title, lead, ...controls) =>
  h(".heading", h("div", h("h1", title), h("p.lead", lead)), h(".controls", controls));

export const card = ({ title, note, action }, ...body) =>
  h("section.card", h(".card-head", h("div", h("h2", title), note && h("p.note", note)), action), body);

/** `kind` marks what sort of evidence the figure is: "feedback", "audit" or "estimate". */
export const tile = ({ label, value, unit, kind }, ...lines) =>
  h(
    ".tile",
    { role: "group", "aria-label": label, "data-kind": kind },
    h("p.label", label),
    h("p.value", h("strong", value), unit && [" ", h("span", unit)]),
    lines.map((line) => line && h("p.note", line)),
  );

/** What to show in place of data: what is the matter, and what to do next. */
export const state = (title, ...advice) => h(".state", h("p.title", title), h("p", advice));

const terms =
  (style) =>
  (...pairs) =>
    h(
      style,
      pairs.map((pair) => pair && h("div", h("dt", pair[0]), h("dd", pair[1]))),
    );

/** `[name, value]` pairs: `facts` go down a card, and `figures` across it. */
export const facts = terms("dl.facts");
export const figures = terms("dl.figures");

export const field = (label, control) => h("label.field", h("span", label), control);

/** Options are `[value, label]` pairs, or plain strings. */
export function select(options, chosen, onchange = () => {}) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const node = h("select", { onchange: () => onchange(node.value) });
  node.append(...pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));
  return node;
}

/** One line to type in, with a button that submits it. */
export function lookUp({ label, verb, placeholder }, onsubmit) {
  const input = h("input", { type: "search", required: true, placeholder, spellcheck: "false" });
  const submit = (event) => {
    event.preventDefault();
    onsubmit(input.value.trim());
  };
  return h("form.controls", { onsubmit: submit }, field(label, input), h("button", verb));
}

export const button = (label, onclick, attributes) =>
  h("button", { type: "button", onclick, ...attributes }, label);

/** A choice that the address keeps as `name`. `value` is what is chosen now. */
export function picker({ label, name, options, usual = "" }, onchange) {
  const asked = here().params[name];
  const known = options.some((option) => [option].flat()[0] === asked);
  const made = { value: known ? asked : usual };
  const choose = (value) => {
    made.value = value;
    remember({ [name]: value === usual ? null : value });
    onchange(value);
  };
  made.node = field(label, select(options, made.value, choose));
  return made;
}

export const clipped = (value) => h("span.clip", { title: value }, value ?? NONE);
export const short = (value) => h("span.clip.short", { title: value }, value ?? NONE);
export const wrapped = (value) => h("span.wrap", value ?? NONE);
export const command = (line) => h("code.command", line);
