// Which evaluated setting a router has, and why it may not be serving what was evaluated.

import { isCascade, optionsOf, pointsOf } from "./curves.js";
import { count, share } from "./format.js";

/** The router's setting, as a point's parameter and in words. A cascade is set by its effort alone. */
function settingOf(slice, { effort, match, mean_tokens }) {
  if (match && !isCascade(slice)) return ["match", match, `--match ${match}`];
  if (mean_tokens && !isCascade(slice)) return ["mean_tokens", mean_tokens, `--mean-tokens ${mean_tokens}`];
  return ["effort", effort, `--effort ${effort}`];
}

function differences({ evaluation, slice }, point, now) {
  const evaluatedCap = optionsOf(point, evaluation)?.match(/--max-samples (\d+)/)?.[1] ?? now.usual_samples;
  const budget = (tokens) => (tokens ? `a cap of ${count(tokens)} tokens` : "no cap");
  return [
    now.pass_through && "Pass-through is on, so every request takes one sample.",
    now.shadow != null && "Shadow mode is on (--shadow), so clients get the reference's reply.",
    now.rollout < 1 && `A rollout (--rollout) gives one sample to ${share(1 - now.rollout)} of requests.`,
    now.pressure > 0 &&
      "Load, or --tokens-per-minute, is holding back extra samples. Some requests take only one.",
    now.max_budget !== evaluation.budget &&
      `A request has ${budget(now.max_budget)} here (--max-budget), and had ${budget(evaluation.budget)} in the evaluation.`,
    now.max_samples < evaluatedCap && `A request may take only ${now.max_samples} samples (--max-samples).`,
    now.mean_tokens &&
      now.match &&
      !isCascade(slice) &&
      "A spend target (--mean-tokens) may hold the match back.",
    now.trial > 0 && `Another policy is on trial, with ${share(now.trial)} of requests.`,
    !now.billed_alike &&
      "Your engine bills samples differently from the one that was replayed. Evaluate with its --engine.",
    now.cascades.length > 0 &&
      !isCascade(slice) &&
      !now.models.includes(slice.model) &&
      `These curves are of single models, and say nothing of the cascade ${now.cascades.join(", or ")}. Record and evaluate it.`,
  ];
}

/** The point to speak of, its label, and any `reasons` why that is not what runs. Only a router has a `now`. */
export function servedPoint(view, now) {
  const points = pointsOf(view.slice, "auto");
  const featured = points.find((point) => point.setting === view.evaluation.setting) ?? points[0];
  if (!now) return { point: featured, label: "Evaluated setting", reasons: [] };
  const [name, value, words] = settingOf(view.slice, now);
  const own = points.find((point) => point.parameters[name] === value);
  const point = own ?? featured;
  const reasons = [
    !own && `Its setting, ${words}, was not evaluated.`,
    ...differences(view, point, now),
  ].filter(Boolean);
  return { point, label: reasons.length ? "Not what runs now" : "Your setting", reasons };
}
