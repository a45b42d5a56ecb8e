// Figures that follow from the log's totals.

import { NONE, ratio, seconds } from "./format.js";

export const meanReward = (total) => ratio(total.reward, total.feedback);
export const meanAgreement = (total) => ratio(total.agreement, total.audits);
export const tokensEach = (total) => ratio(total.completion_tokens, total.requests);
/** Of so many answers, where they have prices. */
export const costEach = (total, answers) => ratio(answers * total.answered_cost, total.priced);

/** Wilson's 95% interval. It is a little wide for rewards between 0 and 1. */
export function estimate(sum, trials) {
  if (!trials) return null;
  const [value, pull] = [Math.min(Math.max(sum / trials, 0), 1), 1.96 ** 2 / trials];
  const centre = (value + pull / 2) / (1 + pull);
  const half = Math.sqrt(pull * value * (1 - value) + pull ** 2 / 4) / (1 + pull);
  return { value, low: Math.max(centre - half, 0), high: Math.min(centre + half, 1) };
}

/** The histogram gives only the bound of the bin that a quantile falls in. */
export function latencyWithin(total, bounds, quantile) {
  if (!total.requests) return NONE;
  let seen = 0;
  const bin = total.latency.findIndex((requests) => (seen += requests) >= quantile * total.requests);
  return bin < bounds.length ? `within ${seconds(bounds[bin])}` : `over ${seconds(bounds.at(-1))}`;
}
