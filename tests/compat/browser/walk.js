// Uses the console as a person would. Arguments: URL SCENE [ARGUMENT...]
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { chromium } = require("playwright-core");

const [origin, scene, ...rest] = process.argv.slice(2);
const QUIET = [
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--disable-quic",
  "--disable-gpu",
  "--no-proxy-server",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

const shoot = (page, name) =>
  page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, fullPage: true });
const follow = (page, name) => page.getByRole("link", { name, exact: true }).click();
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const sees = (page, text) => page.getByText(text).first().waitFor();
const cells = (page, column) => page.locator(`tbody td:nth-child(${column})`).allTextContents();

async function browseRecords(page, markup) {
  await follow(page, "Topics");
  await follow(page, "comments");
  await follow(page, "Browse records");
  await sees(page, "binary, in hex");
  assert.deepEqual((await cells(page, 3)).slice(-2), [markup, "ff 00binary, in hex"]);
  assert.deepEqual((await cells(page, 4)).slice(-2), [markup, "null"]);
  assert.equal((await cells(page, 5)).at(-2), `${markup}: ${markup}`);
  assert.equal(await page.locator("main script, main img").count(), 0);
  await press(page, "First");
  await page.getByRole("cell", { name: "0", exact: true }).waitFor();
  await press(page, "Newer");
  await sees(page, "binary, in hex");
  assert.equal((await cells(page, 1))[0], "25");
  await shoot(page, "records");
  await page.getByLabel("or time").fill("2200-01-01T00:00");
  await press(page, "Show");
  await sees(page, "No committed records here.");
}

async function searchRecords(page, markup) {
  const find = async (predicates) => {
    await page.getByLabel("Where").fill(predicates);
    await press(page, "Search");
  };
  await follow(page, "Partitions");
  await follow(page, "Search");
  await find("colour=red");
  await sees(page, "header.NAME");
  await find("value=filler");
  await follow(page, "Older");
  await page.getByRole("cell", { name: "4", exact: true }).waitFor();
  assert.deepEqual(await cells(page, 2), ["4", "3", "2", "1", "0"]);
  await find(`key^=<script>\nvalue=${markup}`);
  await page.getByRole("cell", { name: "30", exact: true }).waitFor();
  assert.deepEqual(await cells(page, 5), [markup]);
  assert.equal(await page.locator("main script, main img").count(), 0);
  await shoot(page, "search");
}

async function tour(page, markup) {
  await sees(page, "3 of 3");
  await browseRecords(page, markup);
  await searchRecords(page, markup);

  await follow(page, "Groups");
  await page.getByRole("link", { name: "billing" }).waitFor();
  await shoot(page, "groups");
  await follow(page, markup);
  await sees(page, "Committed");
  assert.equal(await page.locator("h1").textContent(), markup);
  assert.deepEqual(await cells(page, 5), ["12"]);
  await follow(page, "Groups");
  await follow(page, "billing");
  await sees(page, /^alluvion-/);
  await shoot(page, "group");

  await follow(page, "Topics");
  await page.locator(".bar .second").first().waitFor();
  await shoot(page, "topics");
  await page.getByLabel("Filter by name").fill("ORD");
  await page.getByRole("link", { name: "comments" }).waitFor({ state: "detached" });
  await follow(page, "orders");
  await page.locator(".bar:has(.first):has(.second)").first().waitFor();
  assert.equal(await page.locator(".bar").count(), 6);
  await page.emulateMedia({ colorScheme: "dark" });
  await shoot(page, "topic");
  await page.emulateMedia({ colorScheme: "light" });

  await follow(page, "Overview");
  for (const figure of [/^Produced [1-9]/, /^Fetched [1-9]/, /^p99 \d/, /^\$[1-9].* a month/]) {
    await sees(page, figure);
  }
  const line = await page.locator("svg path").first().getAttribute("d");
  // Two lines can be alike.
  await page.locator(`svg path[d="${line}"]`).first().waitFor({ state: "detached" });
  await shoot(page, "overview");
  assert.equal(await page.evaluate("window.hit"), undefined);
  await tryFromAnotherSite(await page.context().browser().newPage());
}

async function tryFromAnotherSite(page) {
  const site = createServer((_, reply) => reply.end(`<!doctype html><iframe src="${origin}">`));
  await once(site.listen(0, "127.0.0.1").unref(), "listening");
  await page.goto(`http://127.0.0.1:${site.address().port}`);
  assert.equal(await page.frames()[1].locator("nav").count(), 0);
  const read = (url) =>
    fetch(url).then(
      () => "read",
      (error) => error.name,
    );
  assert.equal(await page.evaluate(read, `${origin}/api/topics`), "TypeError");
}

async function login(page, user, password) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill("wrong");
  await press(page, "Log in");
  await sees(page, "The login is not valid.");
  await shoot(page, "login");
  await page.getByLabel("Password").fill(password);
  await press(page, "Log in");
  await sees(page, `${user} needs an ACL that allows`);
  await follow(page, "Topics");
  await sees(page, "1 in all");
  assert.deepEqual(await cells(page, 1), ["open"]);
  await press(page, "Log out");
  const refusal = page.waitForResponse((it) => it.url().includes("/api/groups"));
  await follow(page, "Groups");
  assert.equal((await refusal).status(), 401);
  await page.getByLabel("Password").waitFor();
}

async function main() {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: QUIET });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 640 } });
    page.setDefaultTimeout(120_000);
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on(
      "console",
      (line) => /Content.Security.Policy/.test(line.text()) && faults.push(line.text()),
    );
    page.on("request", (it) => it.url().startsWith(`${origin}/`) || faults.push(it.url()));
    await page.goto(origin);
    await { tour, login }[scene](page, ...rest);
    assert.deepEqual(faults, []);
    console.log("walked");
  } finally {
    await browser.close();
  }
}

main();
