// The forms for a password and for a token.

import { get, setLogin } from "../api.js";
import { h } from "../render.js";
import { form, notice } from "../widgets.js";

/**
 * @typedef {{ user: string | null, password: boolean, token: boolean, needs_tls: boolean }} Ways
 * @typedef {{ ways: Ways, submit: (authorization: string) => void }} Login
 */

/** @param {Record<string, string>} values */
function basic({ user, password }) {
  return `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`;
}

/**
 * @param {string} name
 * @param {string} type
 * @param {string} autocomplete
 */
function field(name, type, autocomplete) {
  return h("input", { name, type, autocomplete, required: true, autocapitalize: "none" });
}

/** @param {string} reason */
function farewell(reason) {
  const guess = reason.includes("token") ? "" : " Its password has changed, or its user is gone.";
  return `You have been logged out. ${reason}${guess}`;
}

/**
 * @param {string | null} reason Why the last login has ended.
 * @param {() => void} done
 * @returns {import("../live.js").View<Login>}
 */
export function login(reason, done) {
  let message = reason && farewell(reason);
  const password = {
    User: field("user", "text", "username"),
    Password: field("password", "password", "current-password"),
  };
  const token = { Token: field("token", "password", "off") };
  const action = h("button", {}, "Log in");
  return {
    title: "Log in",
    isStill: true,
    load: async (loading) => ({
      ways: await loading.get("ways"),
      submit: (authorization) => {
        setLogin(authorization);
        get("user").then(done, (/** @type {Error} */ error) => {
          setLogin(null);
          message = error.message;
          loading.redraw();
        });
      },
    }),
    body: ({ ways, submit }) => {
      const closed = ways.needs_tls
        ? "A login would cross the network in the clear. Set admin.ssl=true, or use a tunnel."
        : "No listener of this broker would let you in from here. Use a tunnel.";
      /** @param {Record<string, string>} values */
      const bearer = ({ token = "" }) => submit(`Bearer ${encodeURI(token.trim())}`);
      return [
        h("div", { role: "alert", hidden: !message }, message && notice("bad", message)),
        ways.password && form("card login", password, action, (values) => submit(basic(values))),
        ways.token && form("card login", token, action, bearer),
        !ways.password && !ways.token && notice("bad", closed),
      ];
    },
  };
}
