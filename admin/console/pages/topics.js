// Topics and their partitions, and where their bytes are.

import { age, bytes, count } from "../format.js";
import { filter, list } from "../list.js";
import { h } from "../render.js";
import { bar, card, link, name, note, notice, table, tiles, toned } from "../widgets.js";

/**
 * @typedef {Record<"l1" | "l0" | "inline", number>} Tiers
 *
 * @typedef {object} Topic
 * @property {string} name
 * @property {string} mode
 * @property {number} partitions
 * @property {number} unavailable
 * @property {number | null} offsets
 * @property {Tiers | null} tiers
 *
 * @typedef {object} Partition
 * @property {number} partition
 * @property {number | null} leader
 * @property {number[] | null} replicas
 * @property {number[] | null} in_sync
 * @property {number | null} start_offset
 * @property {number | null} reconciled_offset
 * @property {number | null} end_offset
 * @property {Tiers | null} tiers
 *
 * @typedef {{ name: string, value: string, source: string }} Setting
 *
 * @typedef {object} Described
 * @property {Topic} topic
 * @property {import("../list.js").Listed<Partition>} partitions
 * @property {string[]} losses
 * @property {Setting[] | null} settings
 * @property {boolean} is_searchable
 * @property {boolean} has_table
 * @property {string | null} mirror
 * @property {string[]} subjects
 */

const TIERS = /** @type {const} */ ([
  ["l1", "first", "In L1"],
  ["l0", "second", "Unreconciled, in L0"],
  ["inline", "third", "Unreconciled, inline"],
]);
const KEYS = TIERS.map(([, ink, label]) => h("span", { class: `key ${ink}` }, label));

/** @param {Tiers | null} tiers */
const size = (tiers) => bytes(tiers && tiers.l1 + tiers.l0 + tiers.inline);

/** @param {Tiers} tiers */
function tierBar(tiers) {
  const title = TIERS.map(([tier, , label]) => `${label}: ${bytes(tiers[tier])}`).join("\n");
  return bar(
    title,
    TIERS.map(([tier, ink]) => [ink, tiers[tier]]),
  );
}

/** @type {Record<string, (row: { tiers: Tiers | null }) => import("../render.js").Child>} */
const STORAGE = {
  "#Size": ({ tiers }) => size(tiers),
  "#Unreconciled": ({ tiers }) => bytes(tiers && tiers.l0 + tiers.inline),
  Storage: ({ tiers }) => (tiers ? tierBar(tiers) : "–"),
};

/** @param {Topic} topic */
function partitionCount({ partitions, unavailable }) {
  const all = count(partitions);
  return unavailable > 0 ? toned("bad", `${count(unavailable)} of ${all} unavailable`) : all;
}

/**
 * @param {Record<string, string>} asked
 * @returns {import("../live.js").View<import("../list.js").Listed<Topic>>}
 */
export function topics(asked) {
  return {
    title: "Topics",
    load: ({ get }) => get("topics", asked),
    beside: () => [filter(asked)],
    body: (listed) => [
      list(asked, listed, {
        key: (it) => it.name,
        columns: {
          Name: (it) => link(it.name, "topic", { name: it.name }),
          Mode: (it) => it.mode,
          "#Partitions": partitionCount,
          "#Offsets": (it) => count(it.offsets),
          ...STORAGE,
        },
        beside: KEYS,
        ifEmpty: "There are none that you may see.",
      }),
    ],
  };
}

/** @param {Partition} partition */
function replicas({ replicas, in_sync }) {
  const behind = (replicas ?? []).filter((id) => in_sync && !in_sync.includes(id));
  const all = replicas?.join(", ") ?? "–";
  return behind.length ? toned("bad", `${all} (out of sync: ${behind.join(", ")})`) : all;
}

/**
 * A long number is also given in a unit.
 * @param {Setting} setting
 */
function valueOf({ name: key, value }) {
  const number = Number(value);
  const format = (key.endsWith(".ms") && age) || (key.endsWith(".bytes") && bytes);
  const isLong = number >= 10_000 && Number.isSafeInteger(number);
  const gloss = format && isLong && toned("faint", ` (${format(number)})`);
  return value === "" ? toned("faint", "empty") : h("span", {}, name(value), gloss);
}

/** @param {Setting[] | null} settings */
function inForce(settings) {
  const rows =
    settings &&
    table(settings, (it) => it.name, {
      Setting: (it) => it.name,
      Value: valueOf,
      "Set by": (it) => (it.source === "default" ? toned("faint", "default") : `the ${it.source}`),
    });
  const refusal = note("They need an ACL that allows describe-configs on the topic.");
  return card(["Settings in force"], rows ?? refusal);
}

/**
 * @param {Record<string, string>} asked
 * @returns {import("../live.js").View<Described>}
 */
export function topic(asked) {
  const { name = "" } = asked;
  return {
    title: name,
    load: ({ get }) => get("topic", asked),
    beside: (data) => [
      link("Browse records", "records", { name }),
      data?.is_searchable === true && link("Search", "search", { name }),
      data?.has_table === true && link("Table", "table", { name }),
      data?.mirror ? link("Mirror", "mirror", { name: data.mirror }) : null,
      ...(data?.subjects ?? []).map((it) =>
        link(it.endsWith("-key") ? "Key schema" : "Value schema", "schema", { name: it }),
      ),
      filter(asked, "Filter by partition"),
    ],
    body: ({ topic, partitions, losses, settings }) => [
      tiles({
        Mode: topic.mode,
        Partitions: partitionCount(topic),
        Offsets: count(topic.offsets),
        Size: size(topic.tiers),
      }),
      losses.length > 0 && h("div", { class: "stack" }, ...losses.map((it) => notice("bad", it))),
      list(asked, partitions, {
        title: "Partitions",
        key: (it) => it.partition,
        columns: {
          Partition: ({ partition }) => link(String(partition), "records", { name, partition }),
          Leader: (it) => (it.leader === null ? toned("bad", "none") : String(it.leader)),
          Replicas: replicas,
          "#Start": (it) => count(it.start_offset),
          "#Reconciled": (it) => count(it.reconciled_offset),
          "#End": (it) => count(it.end_offset),
          ...STORAGE,
        },
        beside: KEYS,
        ifEmpty: "None.",
      }),
      inForce(settings),
    ],
  };
}
