// Shows the view that the address bar names, and keeps it fresh.

import { Refused, get, hasLogin, setLogin } from "./api.js";
import { el, present } from "./dom.js";
import { group, groups } from "./groups.js";
import { login } from "./login.js";
import { overview } from "./overview.js";
import { records } from "./records.js";
import { search } from "./search.js";
import { topic, topics } from "./topics.js";

/** @typedef {import("./dom.js").View} View */

const REFRESH_MS = 2000;

/** @type {Map<string, [tab: string, view: (parameters: URLSearchParams) => View]>} */
const PAGES = new Map([
  ["#/topics", ["Topics", topics]],
  ["#/topic", ["Topics", topic]],
  ["#/records", ["Topics", records]],
  ["#/search", ["Topics", search]],
  ["#/groups", ["Groups", groups]],
  ["#/group", ["Groups", group]],
]);

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const [head, body, trouble, account] = [
  part("head"),
  part("body"),
  part("trouble"),
  part("account"),
];

/** Counts refreshes, so that only the newest draws and goes on. */
let turn = 0;

/** @param {import("./dom.js").Child[]} children */
function draw(children) {
  const focused = body.querySelector("a:focus")?.getAttribute("href");
  body.replaceChildren(...present(children));
  const links = [...body.querySelectorAll("a")];
  links.find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

/** @param {View} view */
async function refresh(view) {
  const mine = ++turn;
  const isSelecting = body.contains(getSelection()?.anchorNode ?? null) && String(getSelection());
  if (!body.hasChildNodes() || !(document.hidden || isSelecting)) {
    const [result] = await Promise.allSettled([view.body()]);
    if (mine !== turn) return;
    if (result.status === "fulfilled") draw(result.value);
    else if (result.reason instanceof Refused && result.reason.status === 401) return logOut();
    else trouble.textContent = result.reason.message;
    trouble.hidden = result.status === "fulfilled";
    body.classList.toggle("stale", !trouble.hidden);
    // Asking again would change nothing, and fill the broker's log with denials.
    if (result.status === "rejected" && [400, 403].includes(result.reason.status)) return;
    if (view.isStill && trouble.hidden) return;
  }
  setTimeout(() => mine === turn && refresh(view), REFRESH_MS);
}

/** @param {View} view */
function show(view) {
  head.replaceChildren(...present(view.head));
  head.oninput = () => view.isStill || refresh(view);
  body.replaceChildren();
  trouble.hidden = true;
  document.title = `${head.querySelector("h1")?.textContent} · Alluvion`;
  refresh(view);
}

function navigate() {
  const [page = "", query] = location.hash.split("?");
  const [tab, view] = PAGES.get(page) ?? ["Overview", overview];
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = String(link.textContent === tab);
  }
  show(view(new URLSearchParams(query)));
}

function logOut() {
  setLogin(null);
  account.replaceChildren();
  show(login(enter));
}

async function showAccount() {
  /** @type {import("./login.js").Ways} */
  const ways = await get("ways");
  /** @type {string | null} */
  const user = hasLogin() ? await get("user") : ways.user;
  if (user === null || !(ways.password || ways.token)) return;
  const button = el("button", {}, hasLogin() ? "Log out" : "Log in");
  button.addEventListener("click", logOut);
  account.replaceChildren(user, button);
}

function enter() {
  navigate();
  // The view says what is wrong, if anything is.
  showAccount().catch(() => account.replaceChildren());
}

addEventListener("hashchange", navigate);
enter();
