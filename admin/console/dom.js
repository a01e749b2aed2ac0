// Builds elements. Text is only ever appended as text, so no name or record can become markup.

import { count } from "./format.js";

/** @typedef {Node | string | null | false} Child */

/**
 * What the address bar names. The head is built once, and the body at each refresh.
 * @typedef {object} View
 * @property {Child[]} head
 * @property {() => Promise<Child[]>} body
 * @property {boolean} [isStill] Whether the body is built only once too.
 */

const MAX_ROWS = 500;

/** @param {Child[]} children */
export function present(children) {
  return children.filter((child) => child !== null && child !== false);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...present(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} page
 * @param {Record<string, string>} parameters
 */
function address(page, parameters = {}) {
  return `#/${page}?${new URLSearchParams(parameters)}`;
}

/**
 * Also reads the same page again, which a link would not.
 * @param {string} page
 * @param {Record<string, string>} parameters
 */
export function go(page, parameters) {
  history.pushState(null, "", address(page, parameters));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/**
 * @param {string} text
 * @param {string} page
 * @param {Record<string, string>} [parameters]
 */
export function link(text, page, parameters) {
  return el("a", { href: address(page, parameters) }, text);
}

/**
 * @param {"faint" | "good" | "bad"} tone
 * @param {string} text
 */
export function toned(tone, text) {
  return el("span", { class: tone }, text);
}

/** @param {string} text */
export function notice(text) {
  return el("p", { class: "notice bad" }, text);
}

/**
 * @param {string} title
 * @param {Child[]} beside
 */
export function heading(title, ...beside) {
  return el("div", { class: "row" }, el("h1", {}, title), ...beside);
}

/**
 * @param {Child[]} title Its parts after the first go to the right.
 * @param {Child[]} children
 */
export function card([title, ...beside], ...children) {
  const top = el("h2", { class: "row" }, el("span", {}, title ?? ""), ...beside);
  return el("section", { class: "card" }, top, ...children);
}

/**
 * A row of labelled fields, and a button.
 * @param {Record<string, HTMLElement>} fields
 * @param {string} button
 * @param {() => void} submit
 */
export function rowForm(fields, button, submit) {
  const labels = Object.entries(fields).map(([label, field]) => el("label", {}, label, field));
  const form = el("form", { class: "row" }, ...labels, el("button", {}, button));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  return form;
}

/** @param {[label: string, value: Child][]} figures */
export function tiles(figures) {
  const cards = figures.map(([label, value]) =>
    el("div", { class: "card" }, toned("faint", label), el("strong", {}, value)),
  );
  return el("div", { class: "tiles" }, ...cards);
}

/**
 * A column whose title begins with # holds numbers.
 * @template T
 * @param {T[]} rows
 * @param {Record<string, (row: T) => Child>} columns
 * @param {string} ifEmpty
 */
export function table(rows, columns, ifEmpty = "None.") {
  if (rows.length === 0) return toned("faint", ifEmpty);
  const all = Object.entries(columns).map(([title, cell]) => ({
    title: title.replace("#", ""),
    style: { class: title.startsWith("#") ? "number" : "" },
    cell,
  }));
  const titles = el("tr", {}, ...all.map(({ title, style }) => el("th", style, title)));
  const lines = rows
    .slice(0, MAX_ROWS)
    .map((row) => el("tr", {}, ...all.map(({ style, cell }) => el("td", style, cell(row)))));
  const more = `The first ${MAX_ROWS} of ${count(rows.length)}. Use the filter for the others.`;
  return el(
    "div",
    {},
    el("table", {}, el("thead", {}, titles), el("tbody", {}, ...lines)),
    rows.length > MAX_ROWS && el("p", { class: "faint" }, more),
  );
}

/**
 * A box that narrows a table, and the test that it makes.
 * @param {string} label
 */
export function filter(label) {
  const box = el("input", { type: "search", placeholder: label, "aria-label": label });
  /** @param {string} text */
  const passes = (text) => text.toLowerCase().includes(box.value.trim().toLowerCase());
  return { box, passes };
}
