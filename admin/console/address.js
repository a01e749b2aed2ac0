// The address bar holds all of a page's state, so that a link or the back button brings it back.

/** @typedef {Record<string, string | number | null | undefined>} Parameters */

/** @param {Parameters} parameters Those that are empty are left out. */
export function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return String(new URLSearchParams(given.map(([key, value]) => [key, String(value)])));
}

/**
 * @param {string} page
 * @param {Parameters} parameters
 */
export function address(page, parameters = {}) {
  return `#/${page}?${query(parameters)}`.replace(/\?$/, "");
}

export function here() {
  const [, page = "", rest = ""] = /^#\/([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { page, asked: Object.fromEntries(new URLSearchParams(rest)) };
}

/**
 * Shows this page with other parameters. It also reads the same ones again, which a link would not.
 * @param {Parameters} parameters
 */
export function go(parameters) {
  history.pushState(null, "", address(here().page, parameters));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/**
 * Gives what is shown a more exact address.
 * @param {Parameters} parameters
 */
export function pin(parameters) {
  history.replaceState(null, "", address(here().page, parameters));
}

/**
 * As `go`, for each letter that is typed: it leaves no step in the history, and the fields as they are.
 * @param {Parameters} parameters
 */
export function refine(parameters) {
  pin(parameters);
  dispatchEvent(new Event("refine"));
}
