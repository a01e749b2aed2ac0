// Consumer, share and streams groups, and how far behind they are.

import { go } from "../address.js";
import { count, seconds } from "../format.js";
import { filter, list } from "../list.js";
import { h } from "../render.js";
import {
  card,
  form,
  link,
  links,
  name,
  note,
  notice,
  select,
  table,
  tiles,
  toned,
} from "../widgets.js";

/**
 * @template T
 * @typedef {import("../list.js").Listed<T>} Listed
 */

/**
 * @typedef {object} Group
 * @property {string} name
 * @property {"classic" | "consumer" | "share" | "streams"} protocol
 * @property {string} state
 * @property {number} members
 * @property {string[]} topics
 * @property {number} topic_count
 * @property {number | null} lag
 *
 * @typedef {object} Position
 * @property {number} partition
 * @property {number | null} offset
 * @property {string[]} members
 * @property {number | null} end_offset
 * @property {number | null} lag
 *
 * @typedef {object} Member
 * @property {string} id
 * @property {string | null} instance
 * @property {string} client
 * @property {string} host
 * @property {number} partitions
 * @property {string[]} active_tasks
 * @property {string[]} standby_tasks
 *
 * @typedef {{ id: string } & Record<"sources" | "repartition_sinks" | "changelogs", string[]>} Subtopology
 * @typedef {{ lock_seconds: number, attempts: number, dead_letter_topic: string | null }} Delivery
 *
 * @typedef {object} Described
 * @property {Group} group
 * @property {number | null} coordinator
 * @property {Listed<{ topic: string, at: Position }>} positions
 * @property {Listed<Member>} members
 * @property {Subtopology[]} subtopologies
 * @property {Delivery | null} delivery
 */

/** @type {[string, string][]} */
const PROTOCOLS = ["", "classic", "consumer", "share", "streams"].map((it) => [it, it || "All"]);
const NAMED_MEMBERS = 3;

/**
 * @param {Record<string, string>} asked
 * @returns {import("../live.js").View<{ is_whole: boolean, groups: Listed<Group> }>}
 */
export function groups(asked) {
  const fields = { Protocol: select("protocol", PROTOCOLS, asked.protocol ?? "") };
  return {
    title: "Groups",
    load: ({ get }) => get("groups", asked),
    beside: () => [
      form("row inline", fields, null, ({ protocol }) => go({ filter: asked.filter, protocol })),
      filter(asked),
    ],
    body: ({ is_whole, groups }) => [
      !is_whole && notice("bad", "A coordinator does not answer, so groups may be missing."),
      list(asked, groups, {
        ...(!is_whole && { title: "Those that are known" }),
        key: (it) => it.name,
        columns: {
          Name: (it) => link(it.name || "(no name)", "group", { name: it.name }),
          "#Lag": (it) => count(it.lag),
          Protocol: (it) => it.protocol,
          State: (it) => it.state,
          "#Members": (it) => count(it.members),
          Topics: (it) => links(it.topics, "topic", it.topic_count - it.topics.length),
        },
        ifEmpty: is_whole ? "There are none that you may see." : "None.",
      }),
    ],
  };
}

/** @param {string[]} ids */
function owners(ids) {
  const more = ids.length > NAMED_MEMBERS && `and ${count(ids.length - NAMED_MEMBERS)} more`;
  const named = ids.slice(0, NAMED_MEMBERS).map(name);
  return ids.length ? h("div", { class: "names" }, ...named, more) : toned("faint", "none");
}

/**
 * @param {Record<string, string>} asked
 * @param {Described} described
 */
function offsets(asked, { group, positions }) {
  const isShare = group.protocol === "share";
  const none = isShare ? toned("faint", "not read yet") : toned("warn", "no commit");
  return list(asked, positions, {
    title: "Offsets",
    key: ({ topic, at }) => `${topic} ${at.partition}`,
    columns: {
      Topic: ({ topic }) => link(topic, "topic", { name: topic }),
      "#Partition": ({ at }) => String(at.partition),
      "#Lag": ({ at }) => count(at.lag),
      [isShare ? "#Oldest not done" : "#Committed"]: ({ topic, at: { partition, offset } }) =>
        offset === null ? none : link(count(offset), "records", { name: topic, partition, offset }),
      "#End": ({ at }) => count(at.end_offset),
      [isShare ? "Members" : "Owner"]: ({ at }) => owners(at.members),
    },
    ifEmpty: "None.",
  });
}

/**
 * @param {Record<string, string>} asked
 * @param {Described} described
 */
function people(asked, { group, members }) {
  /** @param {string[]} all */
  const tasks = (all) => name(all.join(" ") || "–");
  return list(asked, members, {
    title: "Members",
    parameter: "members_from",
    key: (it) => it.id,
    columns: {
      Id: (it) => name(it.instance === null ? it.id : `${it.id} (${it.instance})`),
      Client: (it) => name(it.client),
      Host: (it) => it.host,
      "#Partitions": (it) => count(it.partitions),
      ...(group.protocol === "streams" && {
        "Active tasks": (it) => tasks(it.active_tasks),
        "Standby tasks": (it) => tasks(it.standby_tasks),
      }),
    },
    ifEmpty: "None.",
  });
}

/** @param {Subtopology[]} subtopologies */
function topology(subtopologies) {
  const rows = table(subtopologies, (it) => it.id, {
    Subtopology: (it) => name(it.id),
    Reads: (it) => links(it.sources, "topic"),
    "Repartitions to": (it) => links(it.repartition_sinks, "topic"),
    Changelogs: (it) => links(it.changelogs, "topic"),
  });
  return card(["Topology"], rows);
}

/** @param {Delivery} delivery */
function rules({ lock_seconds, attempts, dead_letter_topic: topic }) {
  const text = `A record is locked for ${seconds(lock_seconds)}, and delivered ${attempts} times at most. `;
  const end = topic
    ? ["Dead letters go to ", link(topic, "topic", { name: topic }), "."]
    : ["The group has no topic for dead letters."];
  return card(["Delivery"], h("p", {}, text, ...end));
}

/**
 * @param {Record<string, string>} asked
 * @returns {import("../live.js").View<Described>}
 */
export function group(asked) {
  return {
    title: asked.name ?? "(no name)",
    load: ({ get }) => get("group", asked),
    beside: () => [filter(asked, "Filter rows")],
    body: (described) => {
      const { group, coordinator, positions, subtopologies, delivery } = described;
      const isUncommitted =
        group.protocol !== "share" && positions.rows.some((it) => it.at.offset === null);
      return [
        tiles({
          Lag: count(group.lag),
          State: group.state,
          Protocol: group.protocol,
          Coordinator: coordinator === null ? "–" : `Broker ${coordinator}`,
        }),
        offsets(asked, described),
        isUncommitted &&
          note("Where there is no commit, all that the partition holds counts as lag."),
        people(asked, described),
        subtopologies.length > 0 && topology(subtopologies),
        delivery && rules(delivery),
      ];
    },
  };
}
