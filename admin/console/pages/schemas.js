// The registry's subjects, and what has changed from one version to another.

import { go } from "../address.js";
import { diff, indented } from "../diff.js";
import { count } from "../format.js";
import { filter, list } from "../list.js";
import { h } from "../render.js";
import { card, command, form, link, name, note, select, table, tiles, toned } from "../widgets.js";

/**
 * @typedef {keyof typeof FORMATS} Format
 * @typedef {{ subject: string, format: Format, latest: number, id: number, compatibility: string, mode: string }} Subject
 * @typedef {{ name: string, subject: string, version: number }} Reference
 * @typedef {{ version: number, id: number, format: Format, text: string, references: Reference[] }} Version
 *
 * @typedef {object} Described
 * @property {Subject} subject
 * @property {number[]} versions
 * @property {Version} shown
 * @property {Version | null} against
 * @property {string} command
 * @property {import("../diff.js").Line[]} lines
 */

const FORMATS = { AVRO: "Avro", PROTOBUF: "Protobuf", JSON: "JSON Schema" };
const TAGS = { " ": "div", "-": "del", "+": "ins" };

/**
 * @param {Record<string, string>} asked
 * @returns {import("../live.js").View<import("../list.js").Listed<Subject>>}
 */
export function schemas(asked) {
  return {
    title: "Schemas",
    load: ({ get }) => get("schemas", asked),
    beside: () => [filter(asked)],
    body: (listed) => [
      list(asked, listed, {
        key: (it) => it.subject,
        columns: {
          Subject: (it) => link(it.subject, "schema", { name: it.subject }),
          Format: (it) => FORMATS[it.format],
          "#Latest version": (it) => count(it.latest),
          "#Id": (it) => String(it.id),
          Compatibility: (it) => it.compatibility.toLowerCase(),
          Mode: (it) => it.mode.toLowerCase(),
        },
        ifEmpty: "There are none that you may see. `alluvion schema register` adds one.",
      }),
    ],
  };
}

/**
 * With its references, since a version may differ in nothing else.
 * @param {Version} version
 */
function readable({ format, text, references }) {
  const uses = references.map((it) => `// uses ${it.name}: ${it.subject}, version ${it.version}\n`);
  return uses.join("") + (format === "PROTOBUF" ? text.trimEnd() : indented(text));
}

/** @param {Described} described */
function changes({ shown, against, lines }) {
  /** @type {[keyof typeof TAGS, string[]][]} */
  const runs = [];
  for (const [sign, line] of lines) {
    if (runs.at(-1)?.[0] !== sign) runs.push([sign, []]);
    runs.at(-1)?.[1].push(`${sign} ${line}`);
  }
  const text = h(
    "pre",
    { class: "diff" },
    ...runs.map(([sign, all]) => h(TAGS[sign], {}, all.join("\n"))),
  );
  /** @param {string} wanted */
  const number = (wanted) => count(lines.filter(([sign]) => sign === wanted).length);
  const title = `Version ${shown.version}${against ? ` against version ${against.version}` : ""}`;
  return card(
    [
      title,
      against && toned("good", `+${number("+")}`),
      against && toned("bad", `−${number("-")}`),
    ],
    h("div", { class: "scroll" }, text),
  );
}

/**
 * @param {string} subject
 * @param {Described} described
 */
function chooser(subject, { versions, shown, against }) {
  const base = against ?? shown;
  const numbers = [...new Set([...versions, shown.version, base.version])];
  /** @type {[string, string][]} */
  const options = numbers.map((it) => [`${it}`, `${it}`]);
  const fields = {
    Version: select("version", options, `${shown.version}`),
    "Compared with": select("against", options, `${base.version}`),
  };
  return form("row inline", fields, null, ({ version, against }) =>
    go({ name: subject, version, against: version === `${shown.version}` ? against : null }),
  );
}

/** @param {Reference[]} references */
function uses(references) {
  const rows = table(references, (it) => it.name, {
    Name: (it) => name(it.name),
    Subject: ({ subject, version }) => link(subject, "schema", { name: subject, version }),
    "#Version": (it) => count(it.version),
  });
  return card(["References"], rows);
}

/**
 * @param {Record<string, string>} asked
 * @returns {import("../live.js").View<Described>}
 */
export function schema(asked) {
  const { name = "" } = asked;
  return {
    title: name,
    isStill: true,
    load: async ({ get }) => {
      /** @type {Omit<Described, "lines">} */
      const described = await get("schema", asked);
      const { shown, against } = described;
      return { ...described, lines: diff(readable(against ?? shown), readable(shown)) };
    },
    beside: (described) => [described && chooser(name, described)],
    body: (described) => [
      tiles({
        Format: FORMATS[described.shown.format],
        "Schema id": String(described.shown.id),
        "Latest version": count(described.subject.latest),
        Compatibility: described.subject.compatibility.toLowerCase().replace("_", " "),
      }),
      changes(described),
      described.shown.references.length > 0 && uses(described.shown.references),
      h("div", {}, note("This prints it as it was registered:"), command(described.command)),
    ],
  };
}
