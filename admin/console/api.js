// Requests to the broker that served the page. A login is kept in memory, and goes with the page.

/** @type {Record<string, string>} */
let headers = {};

export class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @param {string | null} authorization */
export function setLogin(authorization) {
  headers = authorization === null ? {} : { authorization };
}

export function hasLogin() {
  return "authorization" in headers;
}

/**
 * @template T
 * @param {string} path
 * @param {Record<string, string>} parameters
 * @returns {Promise<T>}
 */
export async function get(path, parameters = {}) {
  const reply = await fetch(`api/${path}?${new URLSearchParams(parameters)}`, { headers }).catch(
    () => Promise.reject(new Refused(0, "The broker does not answer.")),
  );
  if (!reply.ok) throw new Refused(reply.status, await reply.text());
  return reply.json();
}
