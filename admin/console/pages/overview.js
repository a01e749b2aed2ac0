// The cluster: its health, what needs attention, its charts, its brokers and its bill.

import { chart } from "../chart.js";
import { bytes, bytesPerSecond, count, dollars, perSecond, seconds } from "../format.js";
import { h } from "../render.js";
import { card, command, link, name, note, table, tiles, toned } from "../widgets.js";

/**
 * @typedef {object} Broker
 * @property {number} node_id
 * @property {string} address
 * @property {string | null} rack
 * @property {boolean} live
 * @property {boolean} leaving
 * @property {number} replicas
 * @property {number} leaders
 *
 * @typedef {object} Item
 * @property {boolean} is_fault
 * @property {string} cause
 * @property {string} remedy
 * @property {string} command
 * @property {[page: string, name: string] | null} page
 *
 * @typedef {{ cluster_id: string, controller: number | null, brokers: Broker[] }} Cluster
 * @typedef {"puts_per_second" | "gets_per_second" | "stored_bytes"} Use
 * @typedef {Record<Use | `${"put" | "get" | "storage" | "total"}_dollars`, number>} Cost
 *
 * @typedef {object} Overview
 * @property {keyof typeof HEALTH} health
 * @property {Item[]} attention
 * @property {Cluster} cluster
 * @property {Cost | null} cost It is null unless it covers the whole cluster.
 * @property {import("../chart.js").History} chart
 */

const HEALTH = {
  healthy: toned("good", "Healthy"),
  degraded: toned("bad", "Degraded"),
  unknown: toned("warn", "Unknown"),
};

/**
 * A verdict, which gives way to `otherwise` once the page's data is stale.
 * @param {import("../render.js").Child} verdict
 * @param {import("../render.js").Child} otherwise
 */
function whileFresh(verdict, otherwise) {
  const [fresh, stale] = [{ class: "if-fresh" }, { class: "if-stale" }];
  return h("span", {}, h("span", fresh, verdict), h("span", stale, otherwise));
}

/** @param {Item[]} items */
function attention(items) {
  const rows = items.map((it) =>
    h(
      "li",
      { key: it.cause },
      h("strong", { class: it.is_fault ? "bad" : "warn" }, it.cause),
      it.page && link("Details", it.page[0], { name: it.page[1] }),
      h("p", {}, it.remedy),
      command(it.command),
    ),
  );
  return card(["Needs attention"], h("ul", { class: "items" }, ...rows));
}

/** @param {Parameters<typeof chart>[1]} history */
function charts(history) {
  /** @type {[string, Parameters<typeof chart>[2], import("../chart.js").Axis][]} */
  // prettier-ignore
  const all = [
    ["Throughput", [["produced", "Produced"], ["fetched", "Fetched"]], { format: bytesPerSecond, base: 2, least: 1024 }],
    ["Time to acknowledge", [["p50", "p50"], ["p99", "p99"]], { format: seconds, base: 10, least: 0.01 }],
    ["Reconciler's backlog", [["backlog", "Not yet in L1"]], { format: bytes, base: 2, least: 1024 }],
    ["Store requests", [["puts", "PUT"], ["gets", "GET"]], { format: perSecond, base: 10, least: 1 }],
  ];
  return all.map(([title, lines, axis]) => chart(title, history, lines, axis));
}

/** @param {Cluster} cluster */
function brokers({ brokers, controller, cluster_id }) {
  const rows = table(brokers, (it) => it.node_id, {
    Id: (it) => `${it.node_id}${it.node_id === controller ? " (controller)" : ""}`,
    State: (it) =>
      whileFresh(
        it.live ? toned("good", it.leaving ? "leaving" : "live") : toned("bad", "down"),
        "–",
      ),
    Address: (it) => name(it.address),
    Rack: (it) => name(it.rack ?? "–"),
    "#Replicas": (it) => count(it.replicas),
    "#Leads": (it) => count(it.leaders),
  });
  return card(["Brokers"], rows, note(`Cluster ${cluster_id}. Internal partitions count too.`));
}

/** @param {Cost | null} cost */
function bill(cost) {
  /** @param {keyof Cost} figure */
  const of = (figure) => cost?.[figure] ?? null;
  const items = [
    { name: "PUT and LIST", use: perSecond(of("puts_per_second")), price: of("put_dollars") },
    { name: "GET", use: perSecond(of("gets_per_second")), price: of("get_dollars") },
    { name: "Storage", use: bytes(of("stored_bytes")), price: of("storage_dollars") },
    { name: "Total", use: "", price: of("total_dollars") },
  ];
  const rows = table(items, (it) => it.name, {
    Item: (it) => it.name,
    "#Use": (it) => it.use,
    "#A month": (it) => dollars(it.price),
  });
  const remark = cost
    ? "At the charts' mean rates, and S3 Standard's list prices."
    : "It is not known while a broker or a partition is not heard from.";
  return card(["Store cost"], rows, note(remark));
}

/** @returns {import("../live.js").View<Overview>} */
export function overview() {
  return {
    title: "Overview",
    load: ({ get }) => get("overview"),
    body: ({ health, attention: items, cluster, cost, chart: history }) => {
      const live = cluster.brokers.filter((it) => it.live).length;
      const all = charts({ ...history, isWhole: cost !== null });
      return [
        tiles({
          Health: whileFresh(HEALTH[health], HEALTH.unknown),
          "Brokers live": whileFresh(`${live} of ${cluster.brokers.length}`, "–"),
          Stored: bytes(cost && cost.stored_bytes),
          "Store cost a month": dollars(cost && cost.total_dollars),
        }),
        items.length > 0 && attention(items),
        h("div", { class: "grid" }, ...all, brokers(cluster), bill(cost)),
      ];
    },
  };
}
