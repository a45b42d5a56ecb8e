// The page's frame: the tabs, and the view that the address names.

import { here, keepPlace, place } from "./address.js";
import { fill, h } from "./dom.js";
import { state } from "./parts.js";
import { themeSwitch } from "./theme.js";

/**
 * `views` maps a name to `{label, open}`, and one with no tab of its own names the tab that it is `under`.
 * `open({argument, signal})` resolves to the view's nodes; the signal
 * aborts when the reader leaves. `explain(error, retry)` gives what to show if it fails.
 * Returns a function that ends the open view with an error.
 */
export function start(views, explain) {
  const [nav, main] = ["nav", "main"].map((tag) => document.querySelector(tag));
  const names = Object.keys(views);
  let [visit, name] = [new AbortController(), names[0]];
  fill(
    nav,
    names.filter((each) => !views[each].under).map((each) => h("a", { href: `#${each}` }, views[each].label)),
  );
  document.querySelector(".tools").append(themeSwitch());

  function present(nodes) {
    fill(main, nodes);
    main.dataset.view = name;
    main.setAttribute("aria-busy", false);
    if (document.activeElement === document.body) main.querySelector("[autofocus]")?.focus();
  }

  function fail(error) {
    visit.abort();
    present(explain(error, show));
  }

  async function show() {
    visit.abort();
    const { signal } = (visit = new AbortController());
    const { view, argument } = here();
    name = names.includes(view) ? view : names[0];
    const tab = `#${views[name].under ?? name}`;
    for (const link of nav.children) link.setAttribute("aria-current", link.hash === tab && "page");
    document.title = `${views[name].label} · thinkrate`;
    main.setAttribute("aria-busy", true);
    fill(main, h(".loading", { role: "status" }, state("Loading…")));
    try {
      const nodes = await views[name].open({ argument, signal });
      if (signal.aborted) return;
      present(nodes);
      scrollTo(0, place("scroll") ?? 0);
    } catch (error) {
      if (!signal.aborted) fail(error);
    }
  }

  // The browser would restore the scroll before the view has loaded.
  history.scrollRestoration = "manual";
  for (const leaving of ["click", "submit", "beforeunload"])
    addEventListener(leaving, () => keepPlace("scroll", scrollY), { capture: true });
  addEventListener("hashchange", () => {
    if (main.contains(document.activeElement)) main.focus({ preventScroll: true });
    show();
  });
  show();
  return fail;
}
