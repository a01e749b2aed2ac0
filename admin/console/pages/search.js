// Finds the records of a searchable topic, newest first.

import { go, pin, query } from "../address.js";
import { entries, timeField, timeOf } from "../entries.js";
import { bytes, count } from "../format.js";
import { h } from "../render.js";
import { button, card, form, link, note, notice } from "../widgets.js";

/**
 * @typedef {{ count: number, bytes: number }} Tally
 *
 * @typedef {object} Found
 * @property {import("../entries.js").Entry[]} records
 * @property {string[]} doubts
 * @property {string | null} here
 * @property {string | null} next
 * @property {number} undecoded
 * @property {Record<"fragments" | "opened" | "gets" | "tail", Tally>} explanation
 */

/** A search only pages towards older records, so the address keeps where this many newer pages began. */
const MAX_TRAIL = 100;
const HELP = "Give one on each line: a field, then =, ^=, ~=, !=, <, <=, > or >=, then a text.";

/** The matches of the last search. They are counted once, and not for each of its pages. */
let tally = { search: "", text: "" };

/** @param {number} matches */
const counted = (matches) => `${count(matches)} ${matches === 1 ? "match" : "matches"}`;

/** @param {Record<string, string>} asked */
function searchForm({ name, predicates = "", since, until }) {
  const placeholder = "value.service=api\nheader.trace^=ab";
  const props = {
    name: "predicates",
    rows: 2,
    placeholder,
    spellcheck: "false",
    autocapitalize: "none",
  };
  const fields = {
    Where: h("textarea", props, predicates),
    "Since (UTC)": timeField("since", since),
    Until: timeField("until", until),
  };
  return form("row", fields, h("button", {}, "Search"), (values) => {
    // A search for everything differs from none at all.
    const predicates = values.predicates || "\n";
    go({ name, predicates, since: timeOf(values.since), until: timeOf(values.until) });
  });
}

/** @param {Found["explanation"]} explanation */
function effort({ fragments, opened, gets, tail }) {
  const files = `${count(opened.count)} of ${count(fragments.count)} fragments`;
  return note(
    `Read ${bytes(gets.bytes)} from ${files}, and ${count(tail.count)} unindexed records.`,
  );
}

/**
 * @param {Record<string, string>} asked
 * @returns {import("../live.js").View<Found | "unasked">}
 */
export function search(asked) {
  const { name = "", predicates, since, until, before } = asked;
  const [wanted, trail] = [{ name, predicates, since, until }, asked.trail?.split("*") ?? []];
  return {
    title: `Search ${name}`,
    isStill: true,
    load: async ({ get, redraw }) => {
      if (predicates === undefined) return "unasked";
      /** @type {Found} */
      const found = await get("search", { ...wanted, before });
      if (!before && found.here) pin({ ...wanted, before: found.here });
      if (!before && !found.next) {
        tally = { search: query(wanted), text: counted(found.records.length) };
      } else if (!before || tally.search !== query(wanted)) {
        const own = (tally = { search: "", text: "Counting the matches" });
        get("matches", wanted)
          .then((matches) => Object.assign(own, { search: query(wanted), text: counted(matches) }))
          .catch(() => (own.text = "The matches could not be counted"))
          .finally(redraw);
      }
      return found;
    },
    beside: () => [link("Topic", "topic", { name })],
    form: () => searchForm(asked),
    body: (found) => {
      if (found === "unasked") return [note(HELP)];
      const { records, doubts, here, next, undecoded } = found;
      /** @type {(place: string | undefined, newer: (string | null)[]) => () => void} */
      const turnTo = (place, newer) => () =>
        go({ ...wanted, before: place, trail: newer.slice(-MAX_TRAIL).join("*") });
      const steps = [
        button("Older", next !== null && turnTo(next, [...trail, here])),
        button("Newer", trail.length > 0 && turnTo(trail.at(-1), trail.slice(0, -1))),
        button("Latest", turnTo(undefined, [])),
      ];
      const unread = `At least ${count(undecoded)} records could not be decoded, and were not matched.`;
      const texts = [...(records.length === 0 ? doubts : []), ...(undecoded > 0 ? [unread] : [])];
      return [
        texts.length > 0 && h("div", { class: "stack" }, ...texts.map((it) => notice("warn", it))),
        card(
          [tally.text, h("div", { class: "row steps" }, ...steps)],
          entries(records, "No record matches."),
          effort(found.explanation),
        ),
      ];
    },
  };
}
