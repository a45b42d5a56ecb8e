// A card with a table, which exports as CSV.

import { keepPlace, place } from "./address.js";
import { toCsv } from "./csv.js";
import { download, fill, h } from "./dom.js";
import { NONE, count, range } from "./format.js";
import { button, card } from "./parts.js";
import { about, fileName } from "./subject.js";

// A column has a `label`, the `value` of a row, and how to `show` that value. In the file it may have a longer `name`.
// A format with a `scale`, such as `points`, has its values exported in the unit that it shows.

export const text = (label, value, show = (found) => found ?? NONE) => ({ label, value, show });
export const numeric = (label, value, show) => ({ label, value, show, numeric: true, scale: show.scale });
export const exported = (label, value, scale) => ({ label, value, scale });

/** A value with its interval: one column on the page, and three in the file. */
export const ranged = (label, pick, format) => [
  {
    ...numeric(label, (row) => pick(row)?.value, format),
    show: (value, row) => [format(value), value != null && h("small", range(pick(row), format))],
  },
  exported(`${label}, low`, (row) => pick(row)?.low, format.scale),
  exported(`${label}, high`, (row) => pick(row)?.high, format.scale),
];

/** The same columns, in the file only. */
export const unshown = (...columns) => columns.flat().map((column) => ({ ...column, show: null }));

const present = (columns) => columns.flat(Infinity).filter(Boolean);

function saveCsv(title, columns, rows) {
  const subject = about().join("; ");
  const cell = (row, { value, scale }) => (scale && value(row) != null ? scale * value(row) : value(row));
  const lines = rows.map((row) => [...columns.map((column) => cell(row, column)), subject]);
  const csv = toCsv([[...columns.map((column) => column.name ?? column.label), "About"], ...lines]);
  const href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
  download(`${fileName(title)}.csv`, href);
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * It shows its first `most` rows until asked for all. The file has all: those drawn, or the columns and rows
 * that `everything` fetches. `detail` gives a row's words, which go on a line of their own below it.
 */
export function table({ title, note, empty, controls, detail, everything, most = 12 }) {
  let [columns, rows, marked] = [[], [], null];
  const progress = h("span.note", { role: "status" });
  const body = h(".scroll", { tabindex: 0, role: "region", "aria-label": title });

  async function save() {
    saver.disabled = true;
    try {
      const report = (read) => fill(progress, `Reading… ${count(read)} rows`);
      const [all, lines] = everything ? await everything(report) : [columns, rows];
      saveCsv(
        title,
        present(all).filter((column) => column.value),
        lines,
      );
      fill(progress);
    } catch (error) {
      fill(progress, h("span.problem", `Nothing was exported. ${error.message}`));
    }
    saver.disabled = false;
  }

  function fold() {
    keepPlace(title, !place(title));
    draw(columns, rows, marked);
  }

  const saver = button("CSV", save, { class: "quiet", "aria-label": `Export ${title} as CSV` });
  const folder = button("", fold, { class: "quiet fold" });

  function draw(newColumns, newRows, newMarked = () => false) {
    [columns, rows, marked] = [present(newColumns), newRows, newMarked];
    folder.hidden = rows.length <= most;
    fill(folder, place(title) ? "Show fewer" : `Show all ${count(rows.length)} rows`);
    saver.disabled = !rows.length;
    if (!rows.length) return fill(body, empty);
    const shown = columns.filter((column) => column.show);
    const cells = (tag, content) => shown.map((c) => h(tag, { class: c.numeric && "numeric" }, content(c)));
    const group = (row) => {
      const [figures, words] = [cells("td", (c) => c.show(c.value?.(row), row)), detail?.(row)];
      return h(
        "tbody",
        { class: marked(row) && "marked" },
        h("tr", figures),
        words && h("tr.detail", h("td", { colspan: shown.length }, words)),
      );
    };
    const labels = cells("th", (c) => c.label);
    fill(
      body,
      h("table", h("thead", h("tr", labels)), (place(title) ? rows : rows.slice(0, most)).map(group)),
    );
  }
  return {
    node: card({ title, note, action: h(".controls", progress, controls, saver) }, body, folder),
    draw,
  };
}

/** A table that is drawn once. */
export function tableOf(options, ...content) {
  const made = table(options);
  made.draw(...content);
  return made.node;
}
