// A page of a topic's committed records, newest first.

import { go, pin } from "../address.js";
import { entries, timeField, timeOf } from "../entries.js";
import { count } from "../format.js";
import { h } from "../render.js";
import { button, card, form, link, notice, select } from "../widgets.js";

/**
 * @typedef {object} Page
 * @property {import("../entries.js").Entry[]} records
 * @property {string} cursor
 * @property {string} version
 * @property {boolean} has_older
 * @property {boolean} has_newer
 * @property {number} partitions
 * @property {[start: number, end: number] | null} bounds
 * @property {number} left_out
 * @property {number} failure_count
 * @property {[partition: number, reason: string][]} failures
 * @property {boolean} is_cut_short
 * @property {boolean} is_held_up
 * @property {boolean} is_trimmed
 */

/**
 * @param {Record<string, string>} asked
 * @param {number} partitions
 */
function seekForm({ name, partition = "", offset = "", time }, partitions) {
  const indexes = new Set([...Array.from({ length: partitions }, (_, at) => `${at}`), partition]);
  indexes.delete("");
  /** @type {[string, string][]} */
  const options = [...indexes].map((it) => [it, it]);
  const offsetProps = { name: "offset", type: "number", min: 0, placeholder: "latest" };
  const fields = {
    Partition: select("partition", [["", "All"], ...options], partition),
    "From time (UTC)": timeField("time", time),
    "or offset": h("input", { ...offsetProps, value: offset }),
  };
  return form("row", fields, h("button", {}, "Show"), (values) => {
    // An offset means nothing in another partition. Of an offset and a time, the one just given counts.
    const isNew = values.offset !== offset;
    const isKept = values.partition === partition && timeOf(values.time) === (time ? +time : null);
    const place =
      values.offset && (isNew || isKept)
        ? { offset: values.offset }
        : { time: timeOf(values.time) };
    go({ name, partition: values.partition, ...place });
  });
}

/**
 * All that keeps the page from being what was asked for.
 * @param {Page} page
 */
function caveats(page) {
  const unnamed = page.failure_count - page.failures.length;
  const texts = [
    ...page.failures.map(([index, reason]) => `Partition ${index} is left out: ${reason}.`),
    unnamed > 0 && `So are ${count(unnamed)} more partitions.`,
    page.left_out > 0 &&
      `${count(page.left_out)} partitions with older records are left out. Choose one to see it.`,
    page.is_cut_short &&
      "Many offsets here have no committed record, and not all could be read in time. The next page goes on from there.",
    page.is_trimmed && "Some of this page's records have been deleted since.",
    page.is_held_up &&
      !page.has_newer &&
      "A transaction is open. What follows its first record is shown once it ends.",
  ];
  const all = texts.filter((it) => it !== false).map((it) => notice("warn", it));
  return all.length > 0 && h("div", { class: "stack" }, ...all);
}

/**
 * @param {Record<string, string>} asked
 * @returns {import("../live.js").View<Page>}
 */
export function records(asked) {
  const { name = "", partition, time, offset } = asked;
  const [chosen, isTail] = [{ name, partition }, "tail" in asked];
  return {
    title: `Records of ${name}`,
    isStill: !isTail,
    load: async ({ get, last }) => {
      if (isTail) {
        const unless = last?.failure_count === 0 ? last.version : null;
        return (await get("records", { ...chosen, unless })) ?? last;
      }
      /** @type {Page} */
      const page = await get("records", asked);
      if (page.cursor) pin({ ...chosen, time, offset, at: page.cursor });
      return page;
    },
    beside: () => [link("Topic", "topic", { name })],
    form: (page) => seekForm(asked, page?.partitions ?? 0),
    body: (page) => {
      const { cursor, bounds, has_older, has_newer } = page;
      const title = bounds
        ? `Partition ${partition ?? 0} starts at ${count(bounds[0])} and ends at ${count(bounds[1])}`
        : "All partitions, newest first";
      const tail = () => go(isTail ? { ...chosen, at: cursor } : { ...chosen, tail: 1 });
      const steps = [
        button("First", has_older && (() => go({ ...chosen, offset: 0 }))),
        button("Older", has_older && (() => go({ ...chosen, time, before: cursor }))),
        button("Newer", has_newer && (() => go({ ...chosen, time, after: cursor }))),
        button("Latest", () => go(chosen)),
        h("button", { type: "button", "aria-pressed": `${isTail}`, onclick: tail }, "Live tail"),
      ];
      const rows = entries(page.records.toReversed(), "No committed records here.");
      return [caveats(page), card([title, h("div", { class: "row steps" }, ...steps)], rows)];
    },
  };
}
