// Shows the view that the address bar names, with a notice whenever it cannot be trusted.

import { address, here } from "./address.js";
import { get, hasLogin, setLogin } from "./api.js";
import { Live } from "./live.js";
import { group, groups } from "./pages/groups.js";
import { login } from "./pages/login.js";
import { mirror, mirrors } from "./pages/mirrors.js";
import { overview } from "./pages/overview.js";
import { producers } from "./pages/producers.js";
import { records } from "./pages/records.js";
import { schema, schemas } from "./pages/schemas.js";
import { search } from "./pages/search.js";
import { table, tables } from "./pages/tables.js";
import { topic, topics } from "./pages/topics.js";
import { h, render } from "./render.js";
import { button, notice } from "./widgets.js";

/** @typedef {import("./live.js").View<any>} View */

/** A press that is held longer than this is no click. */
const CLICK_WITHIN_MS = 3000;

/**
 * The pages under each tab, by their names in the address. A tab leads to its first.
 * @type {Record<string, Record<string, (asked: Record<string, string>) => View>>}
 */
const TABS = {
  Overview: { overview },
  Topics: { topics, topic, records, search },
  Groups: { groups, group },
  Producers: { producers },
  Schemas: { schemas, schema },
  Tables: { tables, table },
  Mirrors: { mirrors, mirror },
};
const PAGES = new Map(Object.values(TABS).flatMap((pages) => Object.entries(pages)));

/** @param {string} selector */
const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const main = part("main");

/** @type {Live | null} */
let live = null;
/** Views of the same subject share their elements. */
let subject = "";
let pressedAt = 0;
let isDrawDue = false;

/** The first page that the user may see. @returns {View} */
function home() {
  return {
    title: "Alluvion",
    load: async ({ get }) => {
      location.replace(address((await get("user")).sees_cluster ? "overview" : "topics"));
      return true;
    },
    body: () => [],
  };
}

function drawWarning() {
  const warning = live?.warning ?? null;
  main.classList.toggle("stale", warning?.isStale ?? false);
  part("#warning").hidden = warning === null;
  const cause = h("strong", { role: "alert" }, warning?.cause ?? "");
  render(part("#warning"), cause, " ", warning?.detail ?? "");
}

function draw() {
  if (live === null) return;
  const { view, data, error, isBusy, isRefused } = live;
  if (error?.status === 401) return logOut(hasLogin() ? error.message : null);
  drawWarning();
  // Rows that moved under a pressed button would take the click from it.
  isDrawDue = Date.now() - pressedAt < CLICK_WITHIN_MS;
  if (isDrawDue) return;
  const page = h(
    "div",
    { key: subject, class: "stack" },
    h("div", { class: "row" }, h("h1", {}, view.title), ...(view.beside?.(data) ?? [])),
    view.form?.(data) ?? null,
    isRefused && error && notice(error.status === 403 ? "plain" : "bad", error.message),
    h("div", { id: "body", class: "stack" }, ...(data === null ? [] : view.body(data))),
  );
  render(main, page);
  main.ariaBusy = String(isBusy);
}

/**
 * @param {View} view
 * @param {string} about
 */
function show(view, about) {
  live?.stop();
  if (about !== subject) scrollTo(0, 0);
  live = new Live(view, draw, about === subject ? live : null);
  [subject, pressedAt] = [about, 0];
  document.title = view.title === "Alluvion" ? view.title : `${view.title} · Alluvion`;
  draw();
  live.run();
}

function showAddressed() {
  const { page, asked } = here();
  const tabs = Object.entries(TABS).map(([label, pages]) => {
    const isCurrent = String(Object.hasOwn(pages, page));
    return h("a", { href: address(Object.keys(pages)[0] ?? ""), "aria-current": isCurrent }, label);
  });
  render(part("nav"), ...tabs);
  show((PAGES.get(page) ?? home)(asked), `${page} ${asked.name}`);
}

function navigate() {
  showAddressed();
  for (const form of main.querySelectorAll("form")) form.reset();
}

/** @param {string | null} reason Why a login has ended, if the user did not end it. */
function logOut(reason) {
  setLogin(null);
  render(part("#account"));
  show(login(reason, enter), "login");
}

async function showAccount() {
  /** @type {import("./pages/login.js").Ways} */
  const ways = await get("ways");
  /** @type {string | null} */
  const user = hasLogin() ? (await get("user")).name : ways.user;
  const hasForm = ways.password || ways.token;
  if (user === null || (user === "ANONYMOUS" && !hasForm)) return;
  const action = hasForm && button(hasLogin() ? "Log out" : "Log in", () => logOut(null));
  render(part("#account"), h("span", { class: "name" }, user), action);
}

function enter() {
  navigate();
  // The view says what is wrong, if anything is.
  showAccount().catch(() => render(part("#account")));
}

function release() {
  pressedAt = 0;
  // The click comes first.
  setTimeout(() => isDrawDue && draw());
}

addEventListener("hashchange", navigate);
addEventListener("refine", showAddressed);
addEventListener("pointerdown", () => (pressedAt = Date.now()));
addEventListener("pointerup", release);
addEventListener("pointercancel", release);
document.addEventListener("visibilitychange", drawWarning);
setInterval(() => (isDrawDue ? draw() : drawWarning()), 500);
enter();
