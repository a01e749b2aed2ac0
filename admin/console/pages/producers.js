// Who is producing: who is held back or inline, what that costs, and what to set.

import { bytes, bytesPerSecond, count, dollars, seconds } from "../format.js";
import { filter, list } from "../list.js";
import { h } from "../render.js";
import { card, command, links, name, note, notice, tiles, toned } from "../widgets.js";

/**
 * @typedef {{ monthly_dollars: number, settings: string[], remedies: string[] }} Advice
 *
 * @typedef {object} Producer
 * @property {number} broker
 * @property {string} client_id
 * @property {string} user
 * @property {string} host
 * @property {string[]} topics
 * @property {number} bytes_per_second
 * @property {number} request_bytes
 * @property {number} in_flight
 * @property {number} ack_ms
 * @property {keyof typeof PATHS} path
 * @property {string | null} held_because
 * @property {Advice | null} advice
 *
 * @typedef {object} Producers
 * @property {Record<"connections" | "held" | "inline" | "monthly_dollars", number>} totals
 * @property {number[]} silent The brokers that have not answered.
 * @property {import("../list.js").Listed<Producer>} producers
 */

const PATHS = {
  held: toned("bad", "held back"),
  inline: toned("warn", "inline"),
  l0: "through L0",
};

/** @param {Producer} producer */
const identity = ({ broker, host, client_id }) => `${broker} ${host} ${client_id}`;

/** @param {Producer} producer */
function advice(producer) {
  if (producer.advice === null) return [];
  const { monthly_dollars, settings, remedies } = producer.advice;
  const state = producer.held_because
    ? `is held back, since ${producer.held_because}. Inline, its present rate would cost`
    : "goes inline, which costs";
  const price = `${dollars(monthly_dollars)} a month between zones`;
  const item = h(
    "li",
    { key: identity(producer) },
    h("strong", {}, `${producer.client_id} on broker ${producer.broker}`),
    h("p", {}, `It ${state} ${price}. Set:`),
    command(settings.join("\n")),
    remedies.length > 0 && h("p", {}, `Also ${remedies.join("; ")}.`.replace("Also or", "Or")),
  );
  return [item];
}

/**
 * @param {Record<string, string>} asked
 * @returns {import("../live.js").View<Producers>}
 */
export function producers(asked) {
  return {
    title: "Producers",
    load: ({ get }) => get("producers", asked),
    beside: () => [filter(asked, "Client, user or topic")],
    body: ({ totals, silent, producers }) => {
      const items = producers.rows.flatMap(advice);
      /** @param {keyof Producers["totals"]} figure */
      const total = (figure) => (silent.length > 0 ? null : totals[figure]);
      return [
        silent.length > 0 &&
          notice("bad", `This leaves out broker ${silent.join(" and ")}, which does not answer.`),
        tiles({
          Connections: count(total("connections")),
          "Held back": totals.held > 0 ? toned("bad", count(total("held"))) : count(total("held")),
          Inline: count(total("inline")),
          "Inline cost a month": dollars(total("monthly_dollars")),
        }),
        list(asked, producers, {
          title: "In the last 10 s",
          key: identity,
          columns: {
            Client: (it) => name(it.client_id || "(no name)"),
            Path: (it) => PATHS[it.path],
            "#Rate": (it) => bytesPerSecond(it.bytes_per_second),
            "#Request": (it) => bytes(it.request_bytes),
            "#In flight": (it) => count(it.in_flight),
            "#To acknowledge": (it) => seconds(it.ack_ms / 1000),
            Topics: (it) => links(it.topics, "topic"),
            User: (it) => name(it.user),
            Host: (it) => it.host,
            "#Broker": (it) => String(it.broker),
          },
          ifEmpty: "Nobody has produced.",
        }),
        items.length > 0 && card(["What to set"], h("ul", { class: "items" }, ...items)),
        note("A row is one connection. Costs are at AWS's list price for traffic between zones."),
      ];
    },
  };
}
