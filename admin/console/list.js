// Long lists, which the broker filters and gives a page at a time.

import { go, refine } from "./address.js";
import { count } from "./format.js";
import { h } from "./render.js";
import { button, card, table, toned } from "./widgets.js";

/**
 * @template T
 * @typedef {{ rows: T[], first: number, page_rows: number, total: number, is_total_exact: boolean }} Listed
 */

/**
 * @param {Record<string, string>} asked
 * @param {string} label
 */
export function filter(asked, label = "Filter by name") {
  /** @param {{ target: HTMLInputElement }} event */
  const oninput = ({ target }) =>
    refine({ ...asked, filter: target.value, from: null, members_from: null });
  const props = { type: "search", placeholder: label, "aria-label": label, oninput };
  const box = h("input", { ...props, value: asked.filter ?? "" });
  /** @param {Event} event */
  const onsubmit = (event) => event.preventDefault();
  return h("form", { key: "filter", onsubmit }, box);
}

/**
 * @template T
 * @typedef {object} Layout
 * @property {string} [title]
 * @property {(row: T) => string | number} key
 * @property {Record<string, (row: T) => import("./render.js").Child>} columns
 * @property {string} ifEmpty
 * @property {import("./render.js").Child[]} [beside]
 * @property {string} [parameter] The one that numbers its first row.
 */

/**
 * @template T
 * @param {Record<string, string>} asked
 * @param {Listed<T>} listed
 * @param {Layout<T>} layout
 */
export function list(asked, listed, { title, key, columns, ifEmpty, beside, parameter = "from" }) {
  const { rows, first, page_rows, total, is_total_exact } = listed;
  /** @param {number} row */
  const turnTo = (row) => () => go({ ...asked, [parameter]: row > 0 ? row : null });
  const isPaged = first > 0 || total > page_rows;
  const size = `${is_total_exact ? "" : "over "}${count(total)}`;
  const span = rows.length === 0 ? "None" : `${count(first + 1)}–${count(first + rows.length)}`;
  const extent = isPaged ? `${span} of ${size}` : `${size} ${asked.filter ? "found" : "in all"}`;
  const steps = [
    button("Previous", first > 0 && turnTo(Math.min(first, total) - page_rows)),
    button("Next", first + page_rows < total && turnTo(first + page_rows)),
  ];
  const why = first > 0 ? "The list ends before this page." : asked.filter && "Nothing matches.";
  return card(
    [
      title ?? extent,
      ...(beside ?? []),
      isPaged && title !== undefined && toned("faint", extent),
      isPaged && h("div", { key: "steps", class: "row" }, ...steps),
    ],
    table(rows, key, columns, why || ifEmpty),
  );
}
