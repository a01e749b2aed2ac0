// Numbers as people read them. One that is not known is a dash.

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
/** @type {[string, number][]} */
const TIME_UNITS = [
  ["days", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
];
const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const money = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });

/** @param {number | null} value */
export function count(value) {
  return value === null ? "–" : whole.format(value);
}

/** @param {number | null} value */
export function bytes(value) {
  if (value === null) return "–";
  const power = Math.floor(Math.log2(Math.max(value, 1)) / 10);
  return `${short.format(value / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

/** @param {number | null} value */
export function seconds(value) {
  if (value === null) return "–";
  return value < 1 ? `${short.format(value * 1000)} ms` : `${short.format(value)} s`;
}

/** @param {number | null} value */
export function perSecond(value) {
  return value === null ? "–" : `${short.format(value)}/s`;
}

/** @param {number | null} value */
export function bytesPerSecond(value) {
  return value === null ? "–" : `${bytes(value)}/s`;
}

/** @param {number | null} value */
export function dollars(value) {
  return value === null ? "–" : money.format(value);
}

/**
 * In the largest unit that it has two of.
 * @param {number} ms
 */
export function age(ms) {
  const [unit, size] = TIME_UNITS.find(([, size]) => ms >= 2 * size) ?? ["s", 1000];
  return `${Math.max(Math.floor(ms / size), 0)} ${unit}`;
}

/**
 * A producer may give any number, also one that is no date.
 * @param {number} ms
 */
export function utc(ms) {
  const date = new Date(ms);
  if (ms < 0 || Number.isNaN(date.getTime())) return String(ms);
  return date.toISOString().replace("T", " ").replace("Z", "");
}
