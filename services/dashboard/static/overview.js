// The Overview: what routing spent, saved and changed on this operator's own traffic.

import { alerts } from "./alerts.js";
import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { eventBanners } from "./events.js";
import { plural } from "./format.js";
import { taskGroup } from "./overview-tasks.js";
import { card, command, heading, lookUp, picker } from "./parts.js";
import { keepCurrent, onChange } from "./refresh.js";
import { setSubject, trafficSubject } from "./subject.js";
import { taskAddress } from "./task-link.js";

const PERIODS = { hour: "Last hour", day: "Last 24 hours", week: "Last 7 days", month: "Last 30 days" };

export const periodPicker = (onchange) =>
  picker({ label: "Period", name: "period", options: Object.entries(PERIODS), usual: "week" }, onchange);

const search = () =>
  lookUp({ label: "Task", verb: "Find", placeholder: "Name or fingerprint" }, (task) => {
    location.hash = taskAddress({ task });
  });

function beginning({ cascades, match, shadow }) {
  const base = new URL("../../v1", import.meta.url).href;
  const reference = cascades.length
    ? `the last tier of ${cascades.join(", or of ")}`
    : match && `a vote of ${match.split(":")[1]}`;
  const steps = [
    [
      h("strong", "Send requests. "),
      "Give any OpenAI client this base URL, or ",
      h("a", { href: "#playground" }, "ask a question in the Playground"),
      ".",
      command(base),
    ],
    reference
      ? [h("strong", "Compare. "), `This page will set each task's cost beside that of ${reference}.`]
      : [
          h("strong", "Name what you would run otherwise, "),
          "to see a saving: a vote, as below, or a large model as a cascade's last tier. Until then the router is compared with one sample, and spends more than that to get more right answers.",
          command("thinkrate serve --match vote:8"),
        ],
    shadow == null && [
      h("strong", "To try it with no risk, "),
      "add ",
      h("code", "--shadow 0.2"),
      ". Clients then get the replies that they get today, and this page shows what switching would save.",
    ],
    [
      h("strong", "Say which answers were right, "),
      "by posting to ",
      h("code", "/v1/feedback"),
      ". Only then can this page show accuracy.",
    ],
  ];
  return card(
    { title: "No routed requests in this period", note: "Here is how to begin." },
    h(
      "ol.steps",
      steps.filter(Boolean).map((step) => h("li", step)),
    ),
  );
}

function caveatsOf({ events, uncosted }) {
  return [
    eventBanners(events, "in this period"),
    uncosted > 0 &&
      h(
        "p.note",
        `Left out: ${plural(uncosted, "request")} that were not routed, such as embeddings, or have no logged cost. `,
        h("a", { href: "#live" }, "Live"),
        " counts them.",
      ),
  ];
}

export async function overview({ signal }) {
  const [scope, notices, caveats, body] = [h("span"), h(".stack"), h(".stack"), h(".stack.groups")];
  const period = periodPicker(() => current.update());
  const drawGroups = onChange(({ groups, ...now }) => {
    const mode = now.shadow == null ? "serving" : "shadow";
    const inOrder = [...groups].sort((a, b) => (b.mode === mode) - (a.mode === mode));
    fill(body, groups.length ? inOrder.map((group) => taskGroup(group, groups, now)) : beginning(now));
  });

  const current = await keepCurrent({
    signal,
    seconds: 15,
    read: () =>
      Promise.all([
        get("overview", signal, { period: period.value }),
        get("now", signal),
        get("failures", signal),
      ]),
    draw([report, now, failures]) {
      const { currency, shadow, match, cascades } = now;
      setSubject(trafficSubject(now, report.since));
      fill(
        scope,
        report.key == null ? "Every key's requests" : `The requests of the key ${report.key}`,
        ", beside their reference: what you would run with no router. Ranges are 95% intervals.",
      );
      fill(notices, alerts(now, failures));
      fill(caveats, caveatsOf(report));
      drawGroups({ groups: report.groups, currency, shadow, match, cascades });
    },
  });
  return [
    heading("What routing is doing for you", scope, search(), period.node),
    current.warning,
    notices,
    caveats,
    body,
  ];
}
