// The parts that pages are made of.

import { address } from "./address.js";
import { h } from "./render.js";

/** @typedef {import("./render.js").Child} Child */

/**
 * A name, which is broken only if it is wider than a column can be.
 * @param {string} text
 */
export function name(text) {
  return h("span", { class: "name" }, text);
}

/**
 * @param {string} text
 * @param {string} page
 * @param {import("./address.js").Parameters} [parameters]
 */
export function link(text, page, parameters) {
  return h("a", { class: "name", href: address(page, parameters) }, text);
}

/**
 * Links to the pages of several things of one kind.
 * @param {string[]} names
 * @param {string} page
 * @param {number} more How many others there are.
 */
export function links(names, page, more = 0) {
  const all = names.map((name) => link(name, page, { name }));
  const rest = more > 0 && toned("faint", `and ${more} more`);
  return names.length === 0 ? "–" : h("div", { class: "names" }, ...all, rest);
}

/**
 * @param {string} label
 * @param {(() => void) | false} onclick With none, it is disabled.
 */
export function button(label, onclick) {
  return h("button", { type: "button", key: label, onclick, disabled: !onclick }, label);
}

/**
 * @param {"faint" | "good" | "warn" | "bad"} tone
 * @param {string} text
 */
export function toned(tone, text) {
  return h("span", { class: tone }, text);
}

/** @param {string} text */
export function note(text) {
  return h("p", { class: "faint" }, text);
}

/**
 * Indented lines have a fixed width and do not wrap, since one may point at a letter of another.
 * @param {"plain" | "warn" | "bad"} tone
 * @param {string} text
 */
export function notice(tone, text) {
  const [first = "", ...rest] = text.split("\n");
  const lines = rest.map((it) => (it.startsWith(" ") ? h("pre", {}, it) : h("p", {}, it)));
  return h("div", { class: `notice ${tone}` }, first, ...lines);
}

/**
 * Text to copy into a shell or a file. One click selects it all.
 * @param {string} text
 */
export function command(text) {
  return h("pre", { class: "command" }, text);
}

/**
 * @param {[title: string, ...beside: Child[]]} top
 * @param {Child[]} children
 */
export function card([title, ...beside], ...children) {
  const top = h("div", { class: "row" }, h("h2", {}, title), ...beside);
  return h("section", { class: "card" }, top, ...children);
}

/** @param {Record<string, Child>} figures */
export function tiles(figures) {
  const cards = Object.entries(figures).map(([label, value]) =>
    h("div", { class: "card" }, toned("faint", label), h("strong", {}, value)),
  );
  return h("div", { class: "tiles" }, ...cards);
}

/**
 * A column whose title begins with # holds numbers.
 * @template T
 * @param {T[]} rows
 * @param {(row: T) => string | number} key Tells a row from the others.
 * @param {Record<string, (row: T) => Child>} columns
 * @param {string} ifEmpty
 */
export function table(rows, key, columns, ifEmpty = "None.") {
  if (rows.length === 0) return note(ifEmpty);
  const all = Object.entries(columns).map(([text, cell]) => {
    const title = text.replace("#", "");
    return { title, props: { class: text === title ? "" : "number", "data-title": title }, cell };
  });
  const titles = h("tr", {}, ...all.map(({ title, props }) => h("th", props, title)));
  const lines = rows.map((row) =>
    h("tr", { key: key(row) }, ...all.map(({ props, cell }) => h("td", props, cell(row)))),
  );
  const whole = h("table", {}, h("thead", {}, titles), h("tbody", {}, ...lines));
  return h("div", { class: "scroll" }, whole);
}

/**
 * Labelled fields. `submit` is given their values by their names.
 * @param {string} style
 * @param {Record<string, Child>} fields By their labels.
 * @param {Child} last
 * @param {(values: Record<string, string>) => void} submit
 */
export function form(style, fields, last, submit) {
  const labels = Object.entries(fields).map(([label, field]) =>
    h("label", {}, h("span", {}, label), field),
  );
  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  const onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries([...new FormData(event.target)].map(([key, it]) => [key, `${it}`])));
  };
  return h("form", { class: style, onsubmit }, ...labels, last);
}

/**
 * A choice that submits its form.
 * @param {string} field
 * @param {[value: string, label: string][]} options
 * @param {string} chosen
 */
export function select(field, options, chosen) {
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = (event) => event.target.form?.requestSubmit();
  const all = options.map(([value, label]) =>
    h("option", { key: value, value, selected: value === chosen }, label),
  );
  return h("select", { name: field, onchange }, ...all);
}

/**
 * Parts of a whole, side by side.
 * @param {string} title
 * @param {[ink: string, size: number][]} parts
 */
export function bar(title, parts) {
  const total = parts.reduce((sum, [, size]) => sum + size, 0);
  const spans = parts.map(
    ([ink, size]) => size > 0 && h("span", { class: ink, style: { flexGrow: `${size / total}` } }),
  );
  return h("div", { class: "bar", role: "img", title }, ...spans);
}
