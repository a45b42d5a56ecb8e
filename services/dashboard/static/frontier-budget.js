// The slider over the settings that `serve` can run, and the command for each.

import { here, remember } from "./address.js";
import { along, isCascade, measureOf, optionsOf, pointsOf, rivalsOf } from "./curves.js";
import { fill, h } from "./dom.js";
import { count, hundredths, percent, range, share } from "./format.js";
import { chip } from "./palette.js";
import { card, command, facts } from "./parts.js";

const TITLE = "Choose a setting";

/** The last of the `commands` takes the setting's options. A running router has its others already. */
function reading({ slice, axis, evaluation, commands = ["thinkrate serve"] }, point) {
  const interval = range(point.accuracy, percent);
  const { advice } = evaluation;
  return [
    h(
      "p.reading",
      h("strong", percent(point.accuracy.value)),
      " for ",
      h("strong", axis.show(axis.of(point))),
      ` ${axis.unit}`,
    ),
    h("p.note", `${measureOf(slice).name} at ${point.setting}${interval && `; ${interval}`}.`),
    commands.slice(0, -1).map(command),
    command(`${commands.at(-1)} ${optionsOf(point, evaluation)}`),
    advice && slice === evaluation.slices[0] && h("p.note", `The evaluation's advice: ${advice.reason}`),
  ];
}

function context({ slice, axes }, point) {
  const rivals = rivalsOf(slice, point).filter((rival) => !["best", "single"].includes(rival.strategy));
  if (isCascade(slice)) {
    const alone = (tier) => [
      tier.setting,
      `${percent(tier.accuracy.value)} for ${axes[0].show(axes[0].of(tier))}`,
    ];
    return [h("h3", `Each tier alone, in ${axes[0].unit}`), facts(...pointsOf(slice, "tier").map(alone))];
  }
  return [
    rivals.length > 0 && h("h3", `Fixed strategies, for the same ${axes[0].noun}`),
    facts(...rivals.map((rival) => [chip(rival.strategy), percent(rival.accuracy.value)])),
    point.control != null && [
      h("h3", `How evenly it spends, about ${count(point.target)} tokens`),
      facts(
        ["Requests within bounds", share(point.control)],
        ["Mean deviation", hundredths(point.mean_deviation)],
        ["RMSE", hundredths(point.rmse)],
      ),
    ],
  ];
}

/** `onread` is given the setting under the slider, at once and whenever it moves. */
export function budgetPanel(view, onread) {
  const { slice, axis, evaluation, operating } = view;
  const servable = pointsOf(slice, "auto").filter((point) => optionsOf(point, evaluation));
  if (!servable.length) {
    onread(operating);
    const why =
      "Only prices were evaluated, and serve has no option for a price. Evaluate an effort or a match.";
    return card({ title: TITLE }, h("p.note", why));
  }
  const points = along(servable, axis);
  const [output, more] = [h("div"), h("div")];
  const slider = h("input", {
    type: "range",
    min: 0,
    max: points.length - 1,
    "aria-label": "Setting",
    oninput: read,
    onchange: () => remember({ setting: points[slider.valueAsNumber].setting }),
  });
  const asked = points.find((point) => point.setting === here().params.setting);
  slider.value = Math.max(0, points.indexOf(asked ?? operating));

  function read() {
    const point = points[slider.valueAsNumber];
    fill(output, reading(view, point));
    fill(more, context(view, point));
    slider.setAttribute("aria-valuetext", `${point.setting}: ${output.firstChild.textContent}`);
    onread(point);
  }
  read();
  const ends = h(".ends", h("span", points[0].setting), h("span", points.at(-1).setting));
  return card({ title: TITLE }, slider, ends, output, more);
}
