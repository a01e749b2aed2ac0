// Topics and their partitions, and where their bytes are.

import { get } from "./api.js";
import { card, el, filter, heading, link, notice, table, toned } from "./dom.js";
import { bytes, count } from "./format.js";

/**
 * @typedef {Record<"l1" | "l0" | "inline", number>} Tiers
 *
 * @typedef {object} Topic
 * @property {string} name
 * @property {string} mode
 * @property {number} partitions
 * @property {number} leaderless
 * @property {number} offsets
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
 * @property {string | null} loss
 */

const TIERS = /** @type {const} */ ([
  ["l1", "first", "In L1"],
  ["l0", "second", "Unreconciled, in L0"],
  ["inline", "third", "Unreconciled, inline"],
]);

const keys = () => TIERS.map(([, ink, label]) => el("span", { class: `key ${ink}` }, label));

/** @param {Tiers | null} tiers */
function bar(tiers) {
  if (tiers === null) return "–";
  const parts = TIERS.filter(([tier]) => tiers[tier] > 0).map(([tier, ink]) => {
    const part = el("span", { class: ink });
    part.style.flexGrow = String(tiers[tier]);
    return part;
  });
  const title = TIERS.map(([tier, , label]) => `${label}: ${bytes(tiers[tier])}`).join("\n");
  return el("div", { class: "bar", role: "img", title }, ...parts);
}

/** @type {Record<string, (row: { tiers: Tiers | null }) => import("./dom.js").Child>} */
const STORAGE = {
  "#In L1": ({ tiers }) => bytes(tiers && tiers.l1),
  "#Unreconciled": ({ tiers }) => bytes(tiers && tiers.l0 + tiers.inline),
  Storage: ({ tiers }) => bar(tiers),
};

/** @returns {import("./dom.js").View} */
export function topics() {
  const { box, passes } = filter("Filter by name");
  const body = async () => {
    /** @type {Topic[]} */
    const all = await get("topics");
    const rows = table(
      all.filter((it) => passes(it.name)),
      {
        Name: (it) => link(it.name, "topic", { name: it.name }),
        Mode: (it) => it.mode,
        "#Partitions": (it) =>
          it.leaderless
            ? toned("bad", `${it.partitions}, ${it.leaderless} with no leader`)
            : count(it.partitions),
        "#Offsets": (it) => count(it.offsets),
        ...STORAGE,
      },
      all.length ? "No name matches." : "None that you may see. `alluvion topic create` makes one.",
    );
    return [card([`${count(all.length)} in all`, ...keys()], rows)];
  };
  return { head: [heading("Topics", box)], body };
}

/** @param {Partition} partition */
function replicas({ replicas, in_sync }) {
  const behind = (replicas ?? []).filter((id) => !in_sync?.includes(id));
  const all = replicas?.join(", ") ?? "–";
  return behind.length ? toned("bad", `${all} (out of sync: ${behind.join(", ")})`) : all;
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./dom.js").View}
 */
export function topic(parameters) {
  const name = parameters.get("name") ?? "";
  const { box, passes } = filter("Filter by partition");
  const search = link("Search", "search", { name });
  search.hidden = true;
  const body = async () => {
    /** @type {{ settings: Record<string, string> | null, is_searchable: boolean, partitions: Partition[] }} */
    const { settings, is_searchable, partitions } = await get("topic", { name });
    search.hidden = !is_searchable;
    const rows = table(
      partitions.filter((it) => passes(String(it.partition))),
      {
        Partition: (it) =>
          link(String(it.partition), "records", { name, partition: String(it.partition) }),
        Leader: (it) => (it.leader === null ? toned("bad", "none") : String(it.leader)),
        Replicas: replicas,
        "#Start": (it) => count(it.start_offset),
        "#Reconciled": (it) => count(it.reconciled_offset),
        "#End": (it) => count(it.end_offset),
        ...STORAGE,
      },
    );
    const own = table(
      Object.entries(settings ?? {}),
      { Setting: ([key]) => key, Value: ([, value]) => value },
      "All are the defaults.",
    );
    return [
      ...partitions
        .filter((it) => it.loss && passes(String(it.partition)))
        .slice(0, 10)
        .map((it) => notice(`Partition ${it.partition}: ${it.loss}`)),
      card(["Partitions", ...keys()], rows),
      settings && card(["Settings"], own),
    ];
  };
  return { head: [heading(name, link("Browse records", "records", { name }), search, box)], body };
}
