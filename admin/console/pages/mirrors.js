// Mirrors, and how far each has come.

import { age, bytesPerSecond, count } from "../format.js";
import { filter, list } from "../list.js";
import { h } from "../render.js";
import { bar, card, command, link, name, note, notice, table, tiles, toned } from "../widgets.js";

/**
 * @typedef {{ state: string, offsets: number | null, lag: number | null }} Progress
 *
 * @typedef {object} Details
 * @property {string} mirror
 * @property {string} from
 * @property {number} topic_count
 * @property {number} bytes_per_second
 * @property {number | null} seconds_left
 * @property {string[]} problems
 * @property {string[]} notes
 *
 * @typedef {Progress & Details} Mirror
 * @typedef {import("../list.js").Listed<Progress & { topic: string, partitions: number }>} Topics
 */

/** Each refresh asks the source for its offsets. */
const REFRESH_MS = 5000;

/** @param {Progress} progress */
function state({ state }) {
  if (["failing", "stopped", "gone"].includes(state)) return toned("bad", state);
  return state === "paused" ? toned("warn", state) : state;
}

/** @param {Progress} progress */
function progress({ offsets, lag }) {
  if (offsets === null || lag === null) return "–";
  // It is rounded down, so that 100% means all.
  const percent = lag === 0 ? 100 : Math.floor((100 * offsets) / (offsets + lag));
  const drawn = bar(`${percent}%`, [
    ["first", percent],
    ["rest", 100 - percent],
  ]);
  return h("div", { class: "progress" }, drawn, `${percent}%`);
}

/** @param {Mirror} mirror */
const timeLeft = ({ lag, seconds_left: left }) => (lag && left !== null ? age(1000 * left) : "–");

/** @returns {import("../live.js").View<Mirror[]>} */
export function mirrors() {
  return {
    title: "Mirrors",
    refreshMs: REFRESH_MS,
    load: ({ get }) => get("mirrors"),
    body: (all) => {
      const rows = table(
        all,
        (it) => it.mirror,
        {
          Name: (it) => link(it.mirror, "mirror", { name: it.mirror }),
          State: state,
          Progress: progress,
          "#Lag": (it) => count(it.lag),
          "#Rate": (it) => bytesPerSecond(it.bytes_per_second),
          "#Time left": timeLeft,
          "#Topics": (it) => count(it.topic_count),
          From: (it) => name(it.from),
        },
        "There are none. `alluvion mirror create` follows another cluster.",
      );
      return [card([`${count(all.length)} in all`], rows)];
    },
  };
}

/**
 * @param {Record<string, string>} asked
 * @returns {import("../live.js").View<{ mirror: Mirror, topics: Topics, command: string | null }>}
 */
export function mirror(asked) {
  return {
    title: `Mirror ${asked.name ?? ""}`,
    refreshMs: REFRESH_MS,
    load: ({ get }) => get("mirror", asked),
    beside: () => [filter(asked, "Filter by topic")],
    body: ({ mirror, topics, command: next }) => {
      const notices = [
        ...mirror.problems.map((it) => notice("bad", it)),
        ...mirror.notes.map((it) => notice("plain", it)),
      ];
      return [
        tiles({
          State: state(mirror),
          "Offsets to go": count(mirror.lag),
          Rate: bytesPerSecond(mirror.bytes_per_second),
          "Time left": timeLeft(mirror),
        }),
        notices.length > 0 && h("div", { class: "stack" }, ...notices),
        card(
          [`From ${mirror.from}`],
          progress(mirror),
          next && note("The next step:"),
          next && command(next),
        ),
        list(asked, topics, {
          title: "Topics",
          key: (it) => it.topic,
          columns: {
            Name: (it) => link(it.topic, "topic", { name: it.topic }),
            State: state,
            Progress: progress,
            "#Lag": (it) => count(it.lag),
            "#Offsets here": (it) => count(it.offsets),
            "#Partitions": (it) => count(it.partitions),
          },
          ifEmpty: "None yet.",
        }),
      ];
    },
  };
}
