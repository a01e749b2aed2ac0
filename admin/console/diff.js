// What has changed between two versions of a schema, line by line.

/** @typedef {[sign: " " | "-" | "+", line: string]} Line */

/** Beyond this many pairs of lines, all between the first change and the last counts as changed. */
const MAX_PAIRS = 4_000_000;
const MAX_INDENT = 40;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

/**
 * JSON with a member on each line. It is not parsed, which would round its numbers and reorder its names.
 * @param {string} text
 */
export function indented(text) {
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.max(Math.min(depth, MAX_INDENT), 0))}`;
  const parts = (text.match(JSON_TOKEN) ?? []).map((token) => {
    depth += Number(token === "{" || token === "[") - Number(token === "}" || token === "]");
    if (token === "}" || token === "]") return newline() + token;
    if (token === "{" || token === "[" || token === ",") return token + newline();
    return token === ":" ? ": " : token;
  });
  return parts.join("");
}

/**
 * For each place in both, the length of the longest subsequence that they share from there on.
 * @param {string[]} old
 * @param {string[]} now
 * @returns {(from: number, to: number) => number}
 */
function sharedLengths(old, now) {
  if (old.length * now.length > MAX_PAIRS) return () => 0;
  const lengths = new Uint16Array((old.length + 1) * (now.length + 1));
  /** @type {(from: number, to: number) => number} */
  const at = (from, to) => lengths[from * (now.length + 1) + to] ?? 0;
  for (let from = old.length - 1; from >= 0; from--) {
    for (let to = now.length - 1; to >= 0; to--) {
      lengths[from * (now.length + 1) + to] =
        old[from] === now[to]
          ? at(from + 1, to + 1) + 1
          : Math.max(at(from + 1, to), at(from, to + 1));
    }
  }
  return at;
}

/**
 * @param {string} before
 * @param {string} after
 */
export function diff(before, after) {
  const [oldLines, lines] = [before.split("\n"), after.split("\n")];
  // A line has not changed just because another member now follows it.
  /** @param {string} line */
  const bare = (line) => line.replace(/,?\r?$/, "");
  const [old, now] = [oldLines.map(bare), lines.map(bare)];
  const shorter = Math.min(old.length, now.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === now[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  const [oldEnd, end] = [old.length - tail, now.length - tail];
  const shared = sharedLengths(old.slice(head, oldEnd), now.slice(head, end));

  /** @type {Line[]} */
  const result = [];
  for (let [from, to] = [0, 0]; from < old.length || to < now.length;) {
    const isOutside = from < head || (from >= oldEnd && to >= end);
    const [left, right] = [from - head, to - head];
    if (isOutside || (from < oldEnd && to < end && old[from] === now[to])) {
      result.push([" ", lines[to++] ?? ""]);
      from++;
    } else if (to >= end || (from < oldEnd && shared(left + 1, right) >= shared(left, right + 1))) {
      result.push(["-", oldLines[from++] ?? ""]);
    } else {
      result.push(["+", lines[to++] ?? ""]);
    }
  }
  return result;
}
