// The entry point of a saved report, whose data is in the page.

import { exportedSubject } from "./curves.js";
import { fill, h } from "./dom.js";
import { start } from "./frame.js";
import { frontier, provenance, slicePicker } from "./frontier.js";
import { heading, state } from "./parts.js";
import { calibrationCard } from "./predictor.js";

const curves = JSON.parse(document.getElementById("curves").textContent);

function calibration() {
  const [lead, body] = [h("span"), h("div")];
  const draw = (chosen) => {
    fill(lead, provenance(chosen, curves));
    fill(body, calibrationCard(chosen.slice.calibration, exportedSubject(chosen, curves)));
  };
  const [choice, first] = slicePicker(curves.evaluations, draw);
  draw(first);
  return [heading("How well the policy foretells hard questions", lead, choice), body];
}

start(
  {
    frontier: {
      label: "Frontier",
      open: () => frontier(curves),
    },
    calibration: { label: "Calibration", open: calibration },
  },
  (error) =>
    state(
      "This report cannot be drawn",
      `${error.message}. Write it again with thinkrate evaluate --report.`,
    ),
);
