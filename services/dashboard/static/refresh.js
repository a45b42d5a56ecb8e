// Keeps a view current, and says so when it is not.

import { fill, h } from "./dom.js";
import { moment } from "./format.js";

/**
 * Calls `draw` with what `read` gives: at once, and then every few `seconds` while the tab is visible.
 * While reading fails, `warning` says how old the figures are, and dims all that follows it on the page.
 */
export async function keepCurrent({ read, draw, seconds, signal }) {
  const warning = h("p.banner.alarm.stale", { role: "alert" });
  let [asked, timer, drawnAt] = [0, null, null];

  async function load() {
    const turn = ++asked;
    clearTimeout(timer);
    try {
      const found = await read();
      if (turn !== asked || signal.aborted) return;
      draw(found);
      drawnAt = Date.now() / 1000;
      fill(warning);
    } catch (error) {
      if (drawnAt === null) throw error;
      if (turn !== asked || signal.aborted) return;
      fill(warning, `These figures are from ${moment(drawnAt)} UTC, and are not current. ${error.message}`);
    }
    timer = setTimeout(whenVisible, seconds * 1000);
  }

  const whenVisible = () => document.hidden || signal.aborted || load();
  await load();
  document.addEventListener("visibilitychange", whenVisible, { signal });
  return { warning, update: load };
}

/** `draw`, but only when its argument has changed, so that a refresh keeps the focus and any selection. */
export function onChange(draw) {
  let drawn;
  return (value) => {
    const seen = JSON.stringify(value);
    if (seen !== drawn) draw(value);
    drawn = seen;
  };
}
