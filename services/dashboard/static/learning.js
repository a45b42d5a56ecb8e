// The Learning view: the predictor, the bandit and the policy's versions.

import { get } from "./api.js";
import { armCards, banditTiles } from "./arms.js";
import { fill, h } from "./dom.js";
import { card, field, heading, select, state } from "./parts.js";
import { calibrationCard, featuresCard } from "./predictor.js";
import { versionsCard } from "./versions.js";

const unlearned = () =>
  card(
    { title: "Arms" },
    state(
      "The bandit has seen no traffic yet",
      "It learns from requests that leave the strategy to the router. Post feedback to /v1/feedback, or serve with ",
      h("code", "--audits 0.02"),
      ".",
    ),
  );

export async function learning({ signal }) {
  const [lead, picker, body] = [h("span"), h("div"), h(".stack")];
  const problem = h("p.problem", { role: "alert" });
  let model;

  async function load() {
    const [found, traffic] = await Promise.all([
      get("learning", signal, { model }),
      get("traffic", signal, { period: "month" }),
    ]);
    const versions = found.versions.map((each) => ({
      ...each,
      traffic: traffic.spend.policy.find((row) => row.policy === each.name),
    }));
    fill(lead, h("span.badge", `Policy ${found.policy}`), ` ${found.verdict}`);
    if (found.models.length > 1 && !picker.firstChild) {
      fill(
        picker,
        field(
          "Task",
          select(found.models, found.model, (chosen) => ((model = chosen), reload())),
        ),
      );
    }
    fill(
      body,
      found.report && h(".tiles.three", banditTiles(found)),
      versionsCard({ ...found, versions }, reload),
      found.report ? armCards(found) : unlearned(),
      h(".columns", calibrationCard(found.calibration), featuresCard(found.importances)),
    );
  }
  const reload = () =>
    load().then(
      () => fill(problem),
      (error) => fill(problem, error.message),
    );

  await load();
  return [heading("What the policy has learned", lead, picker), problem, body];
}
