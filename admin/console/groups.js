// Consumer groups, and how far behind they are.

import { get } from "./api.js";
import { card, filter, heading, link, notice, table, tiles } from "./dom.js";
import { count } from "./format.js";

/**
 * @typedef {{ name: string, protocol: string, state: string }} Group
 * @typedef {{ partition: number, offset: number, end_offset: number | null, lag: number | null }} Position
 * @typedef {{ id: string, client: string, host: string }} Member
 *
 * @typedef {object} Described
 * @property {Group & { topics: Record<string, Position[]> }} group
 * @property {number} coordinator
 * @property {Member[]} members
 * @property {number | null} lag
 */

/** @returns {import("./dom.js").View} */
export function groups() {
  const { box, passes } = filter("Filter by name");
  const body = async () => {
    /** @type {{ is_whole: boolean, groups: (Group & { topics: string[], lag: number | null })[] }} */
    const { is_whole, groups } = await get("groups");
    const rows = table(
      groups.filter((it) => passes(it.name)),
      {
        Name: (it) => link(it.name || "(no name)", "group", { name: it.name }),
        Protocol: (it) => it.protocol,
        State: (it) => it.state,
        Topics: (it) => it.topics.join(", "),
        "#Lag": (it) => count(it.lag),
      },
      groups.length ? "No name matches." : "None that you may see.",
    );
    return [
      !is_whole && notice("A coordinator did not answer, so groups may be missing."),
      card([`${count(groups.length)} in all`], rows),
    ];
  };
  return { head: [heading("Groups", box)], body };
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./dom.js").View}
 */
export function group(parameters) {
  const name = parameters.get("name") ?? "";
  const { box, passes } = filter("Filter rows");
  const body = async () => {
    /** @type {Described} */
    const { group, coordinator, members, lag } = await get("group", { name });
    const positions = Object.entries(group.topics).flatMap(([topic, all]) =>
      all.map((it) => ({ topic, ...it })),
    );
    const offsets = table(
      positions.filter((it) => passes(`${it.topic} ${it.partition}`)),
      {
        Topic: (it) => link(it.topic, "topic", { name: it.topic }),
        Partition: (it) => String(it.partition),
        "#Committed": ({ topic, partition, offset }) =>
          link(count(offset), "records", {
            name: topic,
            partition: String(partition),
            offset: String(offset),
          }),
        "#End": (it) => count(it.end_offset),
        "#Lag": (it) => count(it.lag),
      },
    );
    const people = table(
      members.filter((it) => passes(`${it.id} ${it.client} ${it.host}`)),
      { Id: (it) => it.id, Client: (it) => it.client, Host: (it) => it.host },
    );
    return [
      tiles([
        ["Lag", count(lag)],
        ["State", group.state],
        ["Protocol", group.protocol],
        ["Coordinator", `Broker ${coordinator}`],
      ]),
      card(["Offsets"], offsets),
      card(["Members"], people),
    ];
  };
  return { head: [heading(name, box)], body };
}
