// Line charts of the last minutes.

import { card, el, fill } from "./dom.js";

/** @typedef {{ step_seconds: number, points: Record<string, number | null>[] }} History */

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [560, 136, 76, 8, 116];
/** A broker that has just started gets a shorter axis, not an empty chart. */
const MIN_STEPS = 15;
const INKS = ["first", "second"];

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {import("./dom.js").Child[]} children
 */
function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * The first round number that is no less than `value`.
 * @param {number} value
 * @param {2 | 10} base
 */
function roundUp(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  return Math.ceil(value / unit) * unit;
}

/**
 * @param {string} title
 * @param {History} history Its points are newest first.
 * @param {Record<string, string>} lines Each one's label, by its field.
 * @param {{ format: (value: number | null) => string, base: 2 | 10, least: number }} axis
 */
export function chart(title, { points, step_seconds }, lines, { format, base, least }) {
  const fields = Object.keys(lines);
  const values = points.flatMap((point) => fields.map((field) => point[field] ?? 0));
  const top = roundUp(Math.max(least, ...values), base);
  const steps = Math.max(points.length - 1, MIN_STEPS);
  /** @param {number} age */
  const x = (age) => WIDTH - 2 - ((WIDTH - 2 - LEFT) * age) / steps;
  /** @param {number} value */
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * value) / top;

  const grid = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const paths = fields.map((field, index) => {
    const moves = points.map((point, age) => {
      const value = point[field] ?? null;
      const verb = (points[age - 1]?.[field] ?? null) === null ? "M" : "L";
      // The step of no length makes a dot of a value that stands alone.
      return value === null ? "" : `${verb}${x(age)} ${y(value)}h0`;
    });
    return svg("path", { class: INKS[index] ?? "", d: moves.join("") });
  });
  const keys = Object.entries(lines).map(([field, label], index) =>
    el("span", { class: `key ${INKS[index]}` }, `${label} ${format(points[0]?.[field] ?? null)}`),
  );
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
    ...grid,
    svg("text", { x: LEFT, y: HEIGHT - 3 }, `${steps * step_seconds} s ago`),
    svg("text", { x: WIDTH, y: HEIGHT - 3, "text-anchor": "end" }, "now"),
    ...paths,
  );
  return card([title, ...keys], drawing);
}
