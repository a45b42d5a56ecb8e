// The entry point of the served dashboard.

import { hasKey, setKey } from "./api.js";
import { h } from "./dom.js";
import { start } from "./frame.js";
import { servedFrontier } from "./frontier-served.js";
import { learning } from "./learning.js";
import { live } from "./live.js";
import { overview } from "./overview.js";
import { button, field, state } from "./parts.js";
import { playground } from "./playground.js";
import { request } from "./request.js";
import { requestList } from "./request-list.js";
import { task } from "./task.js";

function forgetKey() {
  setKey(null);
  location.reload();
}

const signOut = button("Sign out", forgetKey, { class: "quiet", hidden: !hasKey() });
document.querySelector(".tools").append(signOut);

function signIn(retry) {
  const input = h("input", {
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    autofocus: true,
    autocomplete: "off",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    setKey(input.value.trim());
    signOut.hidden = false;
    retry();
  };
  const node = state(
    "This router needs a key",
    "Give one of its API keys. An admin's key shows every key's traffic.",
  );
  node.append(
    h("form.controls", { onsubmit }, field("API key", input), h("button.primary", "Sign in")),
    h(
      "p.problem",
      { role: "alert" },
      hasKey() && "The router refused the key that you gave. It is mistyped, or has been replaced.",
    ),
  );
  return node;
}

function explain(error, retry) {
  document.querySelector("dialog")?.close();
  if (error.status === 401) return h(".card", signIn(retry));
  const node = state(error.status === 404 ? "Not found" : "This view did not load", error.message);
  node.append(h(".controls", button("Try again", retry)));
  return h(".card", { role: "alert" }, node);
}

const fail = start(
  {
    overview: { label: "Overview", open: overview },
    tasks: { label: "Task", under: "overview", open: (visit) => (visit.argument ? task : overview)(visit) },
    live: { label: "Live", open: live },
    requests: { label: "Requests", open: (visit) => (visit.argument ? request(visit) : requestList(visit)) },
    frontier: { label: "Frontier", open: servedFrontier },
    learning: { label: "Learning", open: learning },
    playground: { label: "Playground", open: playground },
  },
  explain,
);
addEventListener("keyrefused", (event) => fail(event.detail));
