// The forms for a password and for a token.

import { get, setLogin } from "./api.js";
import { el, heading, notice } from "./dom.js";

/** @typedef {{ user: string | null, password: boolean, token: boolean, needs_tls: boolean }} Ways */

/**
 * @param {Record<string, Record<string, string>>} fields Each one's attributes, by its label.
 * @param {(values: string[]) => string} authorization
 * @param {() => void} done
 */
function form(fields, authorization, done) {
  const labels = Object.entries(fields).map(([label, attributes]) =>
    el("label", {}, label, el("input", { required: "", ...attributes })),
  );
  const refusal = el("span", { class: "bad", role: "alert" });
  const element = el(
    "form",
    { class: "card login" },
    ...labels,
    el("button", {}, "Log in"),
    refusal,
  );
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    setLogin(authorization([...element.querySelectorAll("input")].map((input) => input.value)));
    get("user").then(done, (/** @type {Error} */ error) => {
      setLogin(null);
      refusal.textContent = error.message;
    });
  });
  return element;
}

/** @param {string[]} pair */
function basic(pair) {
  return `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(pair.join(":"))))}`;
}

/**
 * @param {() => void} done
 * @returns {import("./dom.js").View}
 */
export function login(done) {
  const password = {
    User: { autocomplete: "username" },
    Password: { type: "password", autocomplete: "current-password" },
  };
  const token = { Token: { type: "password", autocomplete: "off" } };
  const body = async () => {
    /** @type {Ways} */
    const ways = await get("ways");
    const closed = ways.needs_tls
      ? "A login would cross the network in the clear. Set admin.ssl=true, or use a tunnel."
      : "No listener of this broker would let you in from here. Use a tunnel.";
    return [
      ways.password && form(password, basic, done),
      ways.token && form(token, ([text = ""]) => `Bearer ${encodeURI(text.trim())}`, done),
      !ways.password && !ways.token && notice(closed),
    ];
  };
  return { head: [heading("Log in")], body, isStill: true };
}
