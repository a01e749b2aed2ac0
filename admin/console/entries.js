// Records as rows of a table, and the field for a time that finds them.

import { bytes, count, utc } from "./format.js";
import { h } from "./render.js";
import { table, toned } from "./widgets.js";

/**
 * @typedef {object} Shown
 * @property {string} text
 * @property {boolean} is_hex
 * @property {boolean} is_cut
 * @property {number} bytes
 * @property {string | null} decoded_by
 * @property {string | null} undecoded
 *
 * @typedef {object} Entry
 * @property {number} partition
 * @property {number} offset
 * @property {number} timestamp
 * @property {Shown | null} key
 * @property {Shown | null} value
 * @property {[Shown, Shown | null][]} headers
 * @property {number} header_count
 */

/** A terminal's colour codes, and other characters that would be invisible or reorder the text. */
const UNSEEN = /(\p{Cc}(?<![\t\r\n])(?:\[[\d;]*m)?|\p{Bidi_Control})/u;

/** @param {string} text */
function visible(text) {
  return text.split(UNSEEN).map((part, index) => {
    if (index % 2 === 0) return part;
    const code = part.charCodeAt(0).toString(16);
    const escape = code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
    return toned("faint", escape + part.slice(1));
  });
}

/** @param {Shown | null} shown */
function field(shown) {
  if (shown === null) return toned("faint", "null");
  const notes = [
    shown.bytes === 0 && "empty",
    shown.is_hex && "binary, in hex",
    shown.decoded_by && `decoded by ${shown.decoded_by}`,
    shown.undecoded && `not decoded: ${shown.undecoded}`,
    shown.is_cut && `the start of ${bytes(shown.bytes)}`,
  ];
  const remark = h("small", { class: "faint" }, notes.filter(Boolean).join("; "));
  return h("div", { class: "field" }, h("pre", {}, ...visible(shown.text)), remark);
}

/** @param {Entry} entry */
function headers({ headers, header_count }) {
  /** @param {Shown | null} shown */
  const brief = (shown) =>
    shown === null
      ? "null"
      : `${shown.is_hex ? "hex " : ""}${shown.text}${shown.is_cut ? "…" : ""}`;
  const lines = headers.map(([key, it]) => h("pre", {}, ...visible(`${brief(key)}: ${brief(it)}`)));
  const more = header_count - headers.length;
  const rest = more > 0 && toned("faint", `and ${count(more)} more`);
  return header_count > 0 && h("div", { class: "field" }, ...lines, rest);
}

/**
 * @param {Entry[]} records
 * @param {string} ifEmpty
 */
export function entries(records, ifEmpty) {
  const rows = table(
    records,
    (it) => `${it.partition} ${it.offset}`,
    {
      "#Partition": (it) => String(it.partition),
      "#Offset": (it) => String(it.offset),
      "Time (UTC)": (it) => h("time", {}, utc(it.timestamp)),
      Key: (it) => field(it.key),
      Value: (it) => field(it.value),
      Headers: headers,
    },
    ifEmpty,
  );
  return h("div", { class: "records" }, rows);
}

/**
 * @param {string} name
 * @param {string | undefined} ms
 */
export function timeField(name, ms) {
  const text = /^\d+$/.test(ms ?? "") ? utc(Number(ms)) : "";
  const value = text.includes(" ") ? text.replace(" ", "T").replace(/\.000$/, "") : "";
  return h("input", { name, type: "datetime-local", step: value.includes(".") ? "any" : 1, value });
}

/** @param {string | undefined} value That of a `timeField`. */
export function timeOf(value) {
  return value ? Math.max(Date.parse(`${value}Z`), 0) : null;
}
