// Requests to the broker that served the page. A login is kept in memory, and goes with the page.

import { query } from "./address.js";

/** The broker closes a connection after as long, unless it has stopped. */
const GIVE_UP_MS = 10_000;
export const SILENCE = "The broker does not answer.";

/** @type {Record<string, string>} */
let headers = {};
let wasCutOff = false;

export class Refused extends Error {
  /**
   * @param {number} status 0 if there was no answer.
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

/** Whether the broker's last answer said that it has lost touch with its cluster. */
export function isCutOff() {
  return wasCutOff;
}

/**
 * @param {string} path
 * @param {import("./address.js").Parameters} parameters
 * @param {AbortSignal} [stop]
 * @returns {Promise<any>}
 */
export async function get(path, parameters = {}, stop) {
  const signal = AbortSignal.any([AbortSignal.timeout(GIVE_UP_MS), ...(stop ? [stop] : [])]);
  const silence = () => Promise.reject(new Refused(0, SILENCE));
  const reply = await fetch(`api/${path}?${query(parameters)}`, { headers, signal }).catch(silence);
  const text = await reply.text().catch(silence);
  wasCutOff = reply.headers.has("alluvion-cut-off");
  if (!reply.ok) throw new Refused(reply.status, text || `The broker answers ${reply.status}.`);
  return JSON.parse(text);
}
