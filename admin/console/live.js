// Keeps a view's data fresh, and knows how far it can be trusted.

import { Refused, SILENCE, get, isCutOff } from "./api.js";
import { age } from "./format.js";

/**
 * @template T
 * @typedef {object} Loading
 * @property {(path: string, parameters?: import("./address.js").Parameters) => Promise<any>} get
 * @property {T | null} last What this view loaded the last time.
 * @property {() => void} redraw For data that changes after it was returned.
 */

/**
 * What the address bar names. Its `head` and `body` are drawn whenever there is news.
 * @template T
 * @typedef {object} View
 * @property {string} title
 * @property {(loading: Loading<T>) => Promise<T>} load
 * @property {(data: T | null) => import("./render.js").Child[]} [beside] What stands beside the title.
 * @property {(data: T | null) => import("./render.js").Child} [form]
 * @property {(data: T) => import("./render.js").Child[]} body
 * @property {boolean} [isStill] Whether it is loaded only once.
 * @property {number} [refreshMs]
 */

const REFRESH_MS = 2000;
/** An answer that is this late gets a notice. */
const LATE_MS = 4000;
/** Asking again would change nothing. */
const FINAL_STATUSES = [400, 414, 422, 431];

export class Live {
  /** @type {Refused | null} */
  error = null;
  /** Until the first answer, `data` is that of the view before, if any. */
  isBusy = true;
  readAt = 0;
  #hasOwnData = false;
  #askedAt = Date.now();
  #heardAt = Date.now();
  #stop = new AbortController();

  /**
   * @param {View<any>} view
   * @param {() => void} redraw
   * @param {Live | null} before A view of the same thing, whose data is shown meanwhile.
   */
  constructor(view, redraw, before) {
    this.view = view;
    this.redraw = redraw;
    /** @type {unknown} */
    this.data = before?.data ?? null;
    this.readAt = before?.readAt ?? 0;
    this.refreshMs = view.refreshMs ?? REFRESH_MS;
  }

  stop() {
    this.#stop.abort();
  }

  async run() {
    while (!this.#stop.signal.aborted && !FINAL_STATUSES.includes(this.error?.status ?? 0)) {
      if (this.isBusy || !document.hidden) await this.#refresh();
      await this.#pause();
    }
  }

  /** It ends early if the tab comes back into view. */
  async #pause() {
    const signal = AbortSignal.timeout(this.refreshMs);
    await new Promise((resolve) => {
      signal.addEventListener("abort", resolve);
      document.addEventListener("visibilitychange", resolve, { signal });
    });
  }

  async #refresh() {
    const { signal } = this.#stop;
    /** @type {Loading<unknown>["get"]} */
    const ask = async (path, parameters) => {
      const answer = await get(path, parameters, signal);
      signal.throwIfAborted();
      return answer;
    };
    this.#askedAt = Date.now();
    try {
      if (this.view.isStill && this.#hasOwnData) {
        await ask("ways");
      } else {
        const last = this.#hasOwnData ? this.data : null;
        this.data = await this.view.load({ get: ask, last, redraw: this.redraw });
        [this.readAt, this.#hasOwnData] = [Date.now(), true];
      }
      [this.error, this.#heardAt] = [null, Date.now()];
    } catch (error) {
      this.error = error instanceof Refused ? error : new Refused(500, String(error));
      if (this.isRefused || !this.#hasOwnData) [this.data, this.#hasOwnData] = [null, false];
      if (this.isRefused) this.#heardAt = Date.now();
    }
    this.isBusy = false;
    if (!signal.aborted) this.redraw();
  }

  /** Whether the error is the request's fault, and not the broker's. */
  get isRefused() {
    return this.error !== null && this.error.status >= 400 && this.error.status < 500;
  }

  /** Why what is shown cannot be trusted, and how old it is. */
  get warning() {
    const now = Date.now();
    const isFinal = FINAL_STATUSES.includes(this.error?.status ?? 0);
    const isLate = !isFinal && now - this.#heardAt > LATE_MS + (this.isBusy ? 0 : this.refreshMs);
    let cause = null;
    if (this.error && !this.isRefused) cause = this.error.message;
    else if (isLate && this.isBusy) cause = "The broker has not answered yet.";
    else if (isLate) cause = now - this.#askedAt > LATE_MS / 2 ? SILENCE : "Refreshing.";
    if (cause !== null) {
      const detail = this.data === null ? "" : `What is shown is ${age(now - this.readAt)} old.`;
      return { cause, detail, isStale: true };
    }
    if (!isCutOff()) return null;
    const detail = "What it shows may be incomplete or out of date.";
    return { cause: "This broker cannot reach most of its cluster.", detail, isStale: false };
  }
}
