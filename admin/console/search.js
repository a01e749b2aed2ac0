// Finds the records of a searchable topic, newest first.

import { get } from "./api.js";
import { card, el, go, heading, link, rowForm, table, toned } from "./dom.js";
import { bytes, count } from "./format.js";
import { entryColumns } from "./records.js";

/**
 * @typedef {{ count: number, bytes: number }} Tally
 *
 * @typedef {object} Found
 * @property {{ partition: number, entry: import("./records.js").Entry }[]} hits
 * @property {string | null} next
 * @property {number} undecoded
 * @property {Record<"fragments" | "opened" | "gets" | "tail", Tally>} explanation
 */

/** @param {string | null} ms */
function timeBox(ms) {
  const box = el("input", { type: "datetime-local", step: 1 });
  if (ms !== null && Number.isFinite(Number(ms))) box.valueAsNumber = Number(ms);
  return box;
}

/** @param {URLSearchParams} asked */
function searchForm(asked) {
  const example = "value.service=api\nheader.trace^=ab";
  const predicates = el("textarea", { rows: 2, placeholder: example }, asked.get("predicates"));
  const [since, until] = [timeBox(asked.get("since")), timeBox(asked.get("until"))];
  return rowForm({ Where: predicates, "Since (UTC)": since, Until: until }, "Search", () => {
    go("search", {
      name: asked.get("name") ?? "",
      predicates: predicates.value,
      ...(since.value && { since: String(since.valueAsNumber) }),
      ...(until.value && { until: String(until.valueAsNumber) }),
    });
  });
}

/**
 * @param {URLSearchParams} asked
 * @returns {import("./dom.js").View}
 */
export function search(asked) {
  const name = asked.get("name") ?? "";
  const body = async () => {
    if (!asked.has("predicates")) {
      return [
        toned(
          "faint",
          "Give one on each line: a field, then =, ^=, ~=, !=, <, <=, > or >=, then a text.",
        ),
      ];
    }
    /** @type {Found} */
    const { hits, next, undecoded, explanation } = await get("search", Object.fromEntries(asked));
    const { fragments, opened, gets, tail } = explanation;
    const rows = table(
      hits.map(({ partition, entry }) => ({ partition, ...entry })),
      { "#Partition": (it) => String(it.partition), ...entryColumns },
      "No record matches.",
    );
    const title = `Read ${bytes(gets.bytes)} from ${count(opened.count)} of ${count(fragments.count)} fragments, and ${count(tail.count)} unindexed records`;
    const older = next && link("Older", "search", { ...Object.fromEntries(asked), before: next });
    const unread = `At least ${count(undecoded)} records could not be decoded, and were not matched.`;
    return [...(undecoded > 0 ? [toned("faint", unread)] : []), card([title, older], rows)];
  };
  const title = heading(`Search ${name}`, link("Partitions", "topic", { name }));
  return { head: [title, searchForm(asked)], body, isStill: true };
}
