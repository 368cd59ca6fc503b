// The parts that every page is made of. Their looks are in widgets.css.
import { tags } from "./dom.js";

const { details, div, h2, p, section, span, summary, table, tbody, td, th, thead, tr } = tags;

/** `tone` is "good", "busy", "warn", "bad" or "plain". */
export const badge = (tone, text) => span({ class: `badge ${tone}` }, text);

export const banner = (id, tone, ...text) => p({ id, key: id, class: `banner ${tone}`, role: "alert" }, ...text);

export const note = (...text) => p({ class: "note" }, ...text);

export function card({ id, title, aside }, ...content) {
  return section({ id, key: id, class: "card", "aria-labelledby": `${id}-title` },
    div({ class: "card-head" }, h2({ id: `${id}-title` }, title), aside),
    ...content);
}

/** A card that starts closed. The browser keeps whether it is open. */
export function foldedCard({ id, title, aside }, ...content) {
  return details({ id, key: id, class: "card" }, summary(h2(title), aside), ...content);
}

/** `columns` maps each heading to the cell for an entry. In a narrow card, each row becomes a block. */
export function dataTable(entries, keyOf, columns) {
  if (!entries.length) return null;
  const headings = Object.keys(columns);
  const row = (entry) => tr({ key: keyOf(entry) },
    headings.map((heading) => td({ "data-heading": heading }, columns[heading](entry) || null)));
  return table({ class: "data" },
    thead(tr(headings.map((heading) => th({ scope: "col" }, heading)))),
    tbody(entries.map(row)));
}
