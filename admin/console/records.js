// A page of a partition's committed records.

import { get } from "./api.js";
import { card, el, go, heading, link, rowForm, table, toned } from "./dom.js";
import { bytes, count, utc } from "./format.js";

/**
 * @typedef {{ text: string, is_hex: boolean, is_cut: boolean, bytes: number }} Shown
 *
 * @typedef {object} Entry
 * @property {number} offset
 * @property {number} timestamp
 * @property {Shown | null} key
 * @property {Shown | null} value
 * @property {[Shown, Shown | null][]} headers
 * @property {number} header_count
 *
 * @typedef {Record<"start_offset" | "end_offset" | "previous" | "from" | "next", number>} Bounds
 */

/** @param {Shown | null} shown */
function field(shown) {
  if (shown === null) return toned("faint", "null");
  const notes = [
    shown.bytes === 0 && "empty",
    shown.is_hex && "binary, in hex",
    shown.is_cut && `the start of ${bytes(shown.bytes)}`,
  ];
  return el("div", {}, el("pre", {}, shown.text), toned("faint", notes.filter(Boolean).join("; ")));
}

/** @param {Entry} entry */
function headers({ headers, header_count }) {
  /** @param {Shown | null} shown */
  const brief = (shown) =>
    shown === null
      ? "null"
      : `${shown.is_hex ? "hex " : ""}${shown.text}${shown.is_cut ? "…" : ""}`;
  const lines = headers.map(([key, value]) => el("pre", {}, `${brief(key)}: ${brief(value)}`));
  const more = header_count - headers.length;
  return el("div", {}, ...lines, more > 0 && toned("faint", `and ${count(more)} more`));
}

/** @type {Record<string, (entry: Entry) => import("./dom.js").Child>} */
export const entryColumns = {
  "#Offset": (it) => String(it.offset),
  "Time (UTC)": (it) => el("time", {}, utc(it.timestamp)),
  Key: (it) => field(it.key),
  Value: (it) => field(it.value),
  Headers: headers,
};

/**
 * @param {string} name
 * @param {string} chosen
 */
function seekForm(name, chosen) {
  const partition = el("input", { type: "number", min: 0, value: chosen, required: "" });
  const offset = el("input", { type: "number", min: 0, placeholder: "latest" });
  const time = el("input", { type: "datetime-local", step: 1 });
  const fields = { Partition: partition, "From offset": offset, "or time (UTC)": time };
  return rowForm(fields, "Show", () => {
    go("records", {
      name,
      partition: String(partition.valueAsNumber),
      ...(time.value && { time: String(time.valueAsNumber) }),
      ...(offset.value && { offset: String(offset.valueAsNumber) }),
    });
  });
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./dom.js").View}
 */
export function records(parameters) {
  const here = {
    name: parameters.get("name") ?? "",
    partition: parameters.get("partition") ?? "0",
  };
  /**
   * @param {string} label
   * @param {number | null} offset
   * @param {boolean} isOpen
   */
  const step = (label, offset, isOpen) => {
    const button = el("button", isOpen ? {} : { disabled: "" }, label);
    button.addEventListener("click", () =>
      go("records", offset === null ? here : { ...here, offset: String(offset) }),
    );
    return button;
  };
  const body = async () => {
    /** @type {Bounds & { records: Entry[] }} */
    const page = await get("records", { ...Object.fromEntries(parameters), ...here });
    const rows = table(page.records, entryColumns, "No committed records here.");
    const title = `Partition ${here.partition} starts at ${page.start_offset} and ends at ${page.end_offset}`;
    const steps = [
      step("First", page.start_offset, page.from > page.start_offset),
      step("Older", page.previous, page.from > page.start_offset),
      step("Newer", page.next, page.next < page.end_offset),
      step("Latest", null, true),
    ];
    return [card([title, ...steps], rows)];
  };
  const title = heading(
    `Records of ${here.name}`,
    link("Partitions", "topic", { name: here.name }),
  );
  return { head: [title, seekForm(here.name, here.partition)], body, isStill: true };
}
