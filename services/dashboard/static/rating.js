// Two buttons that send feedback on an answer.

import { post } from "./api.js";
import { fill, h } from "./dom.js";
import { button } from "./parts.js";

const REWARDS = { Right: 1, Wrong: 0 };

/** `given` is the reward that the request already has, or a promise of it. */
export function rating(id, given, onrate) {
  const status = h("span.note", { role: "status" });
  const buttons = Object.entries(REWARDS).map(([label, reward]) =>
    button(label, () => rate(reward), { "aria-pressed": "false" }),
  );
  const press = (reward) =>
    buttons.forEach((each) => each.setAttribute("aria-pressed", REWARDS[each.textContent] === reward));
  Promise.resolve(given).then(press);

  async function rate(reward) {
    try {
      await post("v1/feedback", { id, reward });
    } catch (error) {
      return fill(status, h("span.problem", `Not saved. ${error.message}`));
    }
    press(reward);
    fill(status, "Feedback saved.");
    onrate?.(reward);
  }
  return h(
    ".controls.rating",
    { role: "group", "aria-label": "Rate the answer" },
    h("span", "This answer is"),
    buttons,
    status,
  );
}
