// Line charts of the last minutes. Only the lines are scaled, so that the labels keep their size.

import { age } from "./format.js";
import { h } from "./render.js";
import { card, note } from "./widgets.js";

/**
 * @typedef {"produced" | "fetched" | "p50" | "p99" | "backlog" | "puts" | "gets"} Field
 * @typedef {Record<Field, number | null> & { lacks: number[] }} Point It lacks the share of those brokers.
 * @typedef {{ step_seconds: number, points: Point[] }} History Its points are newest first.
 * @typedef {{ format: (value: number | null) => string, base: 2 | 10, least: number }} Axis
 */

const HEIGHT = 100;
/** A broker that has just started gets a shorter axis, not an empty chart. */
const MIN_STEPS = 15;
/** Brokers that start together still take their first samples a moment apart. */
const STARTING_STEPS = 2;
const INKS = ["first", "second"];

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
 * A line through the values, which breaks where there is none. The newest is at 0, and older ones to its left.
 * @param {(number | null)[]} values
 * @param {number} top
 */
function line(values, top) {
  const moves = values.map((value, step) => {
    const verb = (values[step - 1] ?? null) === null ? "M" : "L";
    // The step of no length makes a dot of a value that stands alone.
    return value === null ? "" : `${verb}${-step} ${(HEIGHT * (1 - value / top)).toFixed(1)}h0`;
  });
  return moves.join("");
}

/** @param {Point[]} points */
function withoutRaggedStart(points) {
  const whole = points.findLastIndex((point) => point.lacks.length === 0) + 1;
  return whole > 0 && points.length - whole <= STARTING_STEPS ? points.slice(0, whole) : points;
}

/**
 * @param {string} title
 * @param {History & { isWhole: boolean }} history It says whether the newest point is the whole cluster's.
 * @param {[Field, label: string][]} lines
 * @param {Axis} axis
 */
export function chart(title, history, lines, { format, base, least }) {
  const points = withoutRaggedStart(history.points);
  const values = points.flatMap((point) => lines.map(([field]) => point[field] ?? 0));
  const top = roundUp(Math.max(least, ...values), base);
  const steps = Math.max(points.length - 1, MIN_STEPS);
  const paths = lines.flatMap(([field], index) =>
    [false, true].map((isPartial) => {
      const own = points.map((it) => (it.lacks.length > 0 === isPartial ? it[field] : null));
      return h("path", {
        class: `${INKS[index]}${isPartial ? " partial" : ""}`,
        d: line(own, top),
      });
    }),
  );
  const keys = lines.map(([field, label], index) => {
    const newest = history.isWhole ? (points[0]?.[field] ?? null) : null;
    return h("span", { class: `key ${INKS[index]}` }, `${label} ${format(newest)}`);
  });
  const [from, to] = [
    points.findIndex((it) => it.lacks.length > 0),
    points.findLastIndex((it) => it.lacks.length > 0),
  ];
  const [left, right] = [-Math.min(to + 0.5, steps), -Math.max(from - 0.5, 0)];
  const gap = from >= 0 && h("rect", { x: left, y: 0, width: right - left, height: HEIGHT });
  const lacking = [...new Set(points.flatMap((it) => it.lacks))].sort((a, b) => a - b);
  const viewBox = `${-steps} 0 ${steps} ${HEIGHT}`;
  /** @param {string[]} texts */
  const labels = (texts) => texts.map((text) => h("span", {}, text));
  const span = steps * history.step_seconds;
  const plot = h(
    "div",
    { class: "chart" },
    h("div", { class: "values" }, ...labels([top, top / 2, 0].map(format))),
    h(
      "svg",
      { viewBox, preserveAspectRatio: "none", role: "img", "aria-label": title },
      gap,
      ...paths,
    ),
    h(
      "div",
      { class: "times" },
      ...labels([`${span > 285 ? age(300_000) : `${span} s`} ago`, "now"]),
    ),
  );
  const caption = `The shaded part lacks broker ${lacking.join(" and ")}.`;
  return card([title, ...keys], plot, lacking.length > 0 && note(caption));
}
