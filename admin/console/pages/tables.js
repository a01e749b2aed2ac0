// Iceberg tables: how far each is behind its topic, and how to connect to it.

import { bytes, count, utc } from "../format.js";
import { filter, list } from "../list.js";
import { h } from "../render.js";
import { card, command, link, note, notice, tiles, toned } from "../widgets.js";

/**
 * @typedef {object} Table
 * @property {string} table
 * @property {string} mode
 * @property {string} state
 * @property {number} rows
 * @property {number} files
 * @property {number} bytes
 * @property {number} rejected
 * @property {number} missed
 * @property {number | null} lag
 * @property {number | null} committed_ms
 * @property {string | null} folder
 * @property {string[]} problems
 *
 * @typedef {object} Described
 * @property {Table} table
 * @property {string} store
 * @property {string} catalog
 * @property {boolean} has_logins
 * @property {[engine: string, lines: string][]} connections
 */

/** @param {Table} table */
const state = ({ state, problems }) => (problems.length > 0 ? toned("bad", "failing") : state);
/** @param {Table} table */
const rejects = ({ rejected }) => (rejected > 0 ? toned("warn", count(rejected)) : "0");
/** @param {Table} table */
const committed = ({ committed_ms: ms }) => (ms === null ? "never" : utc(ms).slice(0, 19));

/**
 * @param {Record<string, string>} asked
 * @returns {import("../live.js").View<import("../list.js").Listed<Table>>}
 */
export function tables(asked) {
  return {
    title: "Tables",
    load: ({ get }) => get("tables", asked),
    beside: () => [filter(asked)],
    body: (listed) => [
      list(asked, listed, {
        key: (it) => `${it.table} ${it.folder}`,
        columns: {
          Name: (it) => link(it.table, "table", { name: it.table }),
          State: state,
          Mode: (it) => it.mode,
          "#Rows": (it) => count(it.rows),
          "#Lag": (it) => count(it.lag),
          "#Rejected": rejects,
          "#Files": (it) => count(it.files),
          "#Size": (it) => bytes(it.bytes),
          "Last commit (UTC)": committed,
        },
        ifEmpty: "There are none that you may see. A topic gets one with iceberg.enable=true.",
      }),
    ],
  };
}

/** @param {Described} described */
function connecting({ table, store, catalog, has_logins, connections }) {
  const items = connections.map(([engine, lines]) =>
    h("li", {}, h("strong", {}, engine), command(lines)),
  );
  return card(
    ["Connect"],
    note(`The catalog is ${catalog}.`),
    table.folder &&
      note(`An engine reads the files in ${store}/${table.folder} with its own credentials.`),
    has_logins && note("TOKEN is an OAuth token, or else USER:PASSWORD in base64."),
    h("ul", { class: "items" }, ...items),
  );
}

/**
 * @param {Record<string, string>} asked
 * @returns {import("../live.js").View<Described>}
 */
export function table(asked) {
  const { name = "" } = asked;
  return {
    title: `Table ${name}`,
    load: ({ get }) => get("table", asked),
    beside: (described) => [described?.table.state !== "kept" && link("Topic", "topic", { name })],
    body: (described) => {
      const { table } = described;
      const notices = table.problems.map((it) => notice("bad", it));
      if (table.rejected > 0) {
        notices.push(
          notice("warn", `The table ${name}_rejected has each reject's bytes and cause.`),
        );
      }
      if (table.missed > 0) {
        const missed = `Offsets that the topic deleted before the table took them: ${count(table.missed)}.`;
        notices.push(notice("warn", missed));
      }
      return [
        tiles({
          State: state(table),
          Rows: count(table.rows),
          Lag: count(table.lag),
          Rejected: rejects(table),
        }),
        tiles({
          Mode: table.mode,
          Files: count(table.files),
          Size: bytes(table.bytes),
          "Last commit (UTC)": committed(table),
        }),
        notices.length > 0 && h("div", { class: "stack" }, ...notices),
        connecting(described),
      ];
    },
  };
}
