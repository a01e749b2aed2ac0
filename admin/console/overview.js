// The cluster: its health, its charts, its brokers and its bill.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { card, el, heading, notice, table, tiles, toned } from "./dom.js";
import { bytes, count, dollars, perSecond, seconds } from "./format.js";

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
 * @typedef {{ cluster_id: string, controller: number | null, brokers: Broker[], problems: string[] }} Cluster
 * @typedef {"puts_per_second" | "gets_per_second" | "stored_bytes"} Use
 * @typedef {Record<Use | `${"put" | "get" | "storage"}_dollars`, number>} Cost
 */

/** @param {import("./chart.js").History} history */
function charts(history) {
  /** @param {number | null} value */
  const byteRate = (value) => (value === null ? "–" : `${bytes(value)}/s`);
  const traffic = { produced: "Produced", fetched: "Fetched" };
  return [
    chart("Throughput", history, traffic, { format: byteRate, base: 2, least: 1024 }),
    chart(
      "Time to acknowledge",
      history,
      { p50: "p50", p99: "p99" },
      { format: seconds, base: 10, least: 0.01 },
    ),
    chart(
      "Reconciler's backlog",
      history,
      { backlog: "Not yet in L1" },
      { format: bytes, base: 2, least: 1024 },
    ),
    chart(
      "Store requests",
      history,
      { puts: "PUT", gets: "GET" },
      { format: perSecond, base: 10, least: 1 },
    ),
  ];
}

/** @param {Cluster} cluster */
function brokers({ brokers, controller, cluster_id }) {
  const rows = table(brokers, {
    Id: (it) => `${it.node_id}${it.node_id === controller ? " (controller)" : ""}`,
    Address: (it) => it.address,
    Rack: (it) => it.rack ?? "–",
    State: (it) =>
      it.live ? toned("good", it.leaving ? "leaving" : "live") : toned("bad", "down"),
    "#Replicas": (it) => count(it.replicas),
    "#Leads": (it) => count(it.leaders),
  });
  const note = `Cluster ${cluster_id}. Internal partitions count too.`;
  return card(["Brokers"], rows, el("p", { class: "faint" }, note));
}

/** @param {Cost} cost */
function bill(cost) {
  const items = [
    { name: "PUT and LIST", use: perSecond(cost.puts_per_second), price: cost.put_dollars },
    { name: "GET", use: perSecond(cost.gets_per_second), price: cost.get_dollars },
    { name: "Storage", use: bytes(cost.stored_bytes), price: cost.storage_dollars },
  ];
  const rows = table(items, {
    Item: (it) => it.name,
    "#Use": (it) => it.use,
    "#A month": (it) => dollars(it.price),
  });
  const note = "At the charts' mean rates, and S3 Standard's list prices.";
  return card(["Store cost"], rows, el("p", { class: "faint" }, note));
}

/** @returns {import("./dom.js").View} */
export function overview() {
  const body = async () => {
    /** @type {{ cluster: Cluster, charted: number[], cost: Cost, chart: import("./chart.js").History }} */
    const { cluster, charted, cost, chart: history } = await get("overview");
    const live = cluster.brokers.filter((it) => it.live).map((it) => it.node_id);
    const silent = live.filter((id) => !charted.includes(id));
    const isWell = cluster.problems.length === 0;
    return [
      tiles([
        ["Health", isWell ? toned("good", "Healthy") : toned("bad", "Degraded")],
        ["Brokers live", `${live.length} of ${cluster.brokers.length}`],
        ["Stored", bytes(cost.stored_bytes)],
        ["Store requests", `${dollars(cost.put_dollars + cost.get_dollars)} a month`],
      ]),
      !isWell && notice(cluster.problems.join("; ")),
      silent.length > 0 && notice(`The figures leave out broker ${silent.join(", ")}.`),
      el("div", { class: "grid" }, ...charts(history), brokers(cluster), bill(cost)),
    ];
  };
  return { head: [heading("Overview")], body };
}
