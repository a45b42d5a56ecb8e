// A dialog that asks before a change, and shows the router's refusal.

import { fill, h } from "./dom.js";
import { button } from "./parts.js";

/** `send` makes the change. `done` is called whatever came of it, since a refusal may mean an old page. */
export function confirm({ verb, content, send }, done) {
  const problem = h("p.problem", { role: "alert" });
  const go = h("button.primary", verb);
  const cancel = button("Cancel", () => dialog.close());

  async function onsubmit(event) {
    event.preventDefault();
    go.disabled = true;
    try {
      await send();
      dialog.close();
    } catch (error) {
      fill(problem, error.message);
      fill(cancel, "Close");
    }
    done();
  }

  const dialog = h(
    "dialog",
    { "aria-label": verb, onclose: () => dialog.remove() },
    h("form.stack", { onsubmit }, content, problem, h(".controls", cancel, go)),
  );
  document.body.appendChild(dialog).showModal();
}
