// Topics, groups, producers, schemas, tables and mirrors, and what a refresh must leave alone.
/* global document */
const assert = require("node:assert/strict");

/** @typedef {import("../visitor.js").Visitor} Visitor */

/** @param {Visitor} visitor */
async function refreshes(visitor) {
  const { page } = visitor;
  await visitor.open("topics");
  const [link, table] = [page.getByRole("link", { name: "orders" }), page.locator(".scroll")];
  await link.focus();
  const scrolled = await table.evaluate((it) => ((it.scrollLeft = 40), it.scrollLeft));
  assert.equal(scrolled, visitor.screen === "phone" ? 40 : 0);
  await visitor.cue("create a topic that comes first");
  await visitor.seesColumn("Name", /^audit,/);
  assert.equal(await page.evaluate(() => document.activeElement.textContent), "orders");
  assert.equal(await table.evaluate((it) => it.scrollLeft), scrolled);
  await table.evaluate((it) => (it.scrollLeft = 0));
  await visitor.shoot("topics");

  await page.getByLabel("Filter by name").pressSequentially("ORD");
  await visitor.seesColumn("Name", ["orders"]);
  await link.hover();
  await page.mouse.down();
  await (await page.waitForResponse(/api\/topics/)).finished();
  await page.mouse.up();
  await visitor.sees("Settings in force");
  await visitor.goBack();
  await visitor.seesColumn("Name", ["orders"]);
  assert.equal(await page.getByLabel("Filter by name").inputValue(), "ORD");
}

/** @param {Visitor} visitor */
async function topic(visitor) {
  await visitor.follow("orders");
  await visitor.seesTiles({ Mode: "object-first", Offsets: "3,010", Size: /^[\d.]+ KiB$/ });
  for (const [setting, cells] of [
    ["retention.bytes", ["1073741824 (1 GiB)", "the topic"]],
    ["retention.ms", ["259200000 (3 days)", "the broker"]],
    ["cleanup.policy", ["delete", "default"]],
  ]) {
    const row = visitor.page.locator(`tr:has(td:text-is("${setting}")) td`);
    assert.deepEqual(await row.allTextContents(), [setting, ...cells]);
  }
  await visitor.shoot("topic");
}

/**
 * @param {Visitor} visitor
 * @param {string} markup
 */
async function groups(visitor, markup) {
  await visitor.follow("Groups");
  await visitor.seesColumn("Name", [markup, "billing", "counter", "workers"]);
  await visitor.seesColumn("Lag", ["3,009", "3,000", "3,010", "3,010"]);
  await visitor.shoot("groups");
  await visitor.follow(markup);
  assert.equal(await visitor.page.locator("h1").textContent(), markup);
  await visitor.goBack();
  await visitor.follow("billing");
  await visitor.seesTiles({ Lag: "3,000", State: "Stable" });
  await visitor.seesColumn("Committed", ["5", "5", "no commit"]);
  await visitor.seesColumn("Lag", ["0", "0", "3,000"]);
  await visitor.seesColumn("Owner", /^(biller-[^,]+,?){3}$/);
  await visitor.shoot("group");

  await visitor.follow("Groups");
  await visitor.choose("Protocol", "share");
  await visitor.seesColumn("Name", ["workers"]);
  await visitor.follow("workers");
  await visitor.seesColumn("Oldest not done", ["0", "0", "10"]);
  await visitor.sees("A record is locked for 30 s, and delivered 5 times at most.");
  await visitor.shoot("group-share");

  await visitor.open("group?name=counter");
  await visitor.seesColumn("Active tasks", ["0_0 0_1 0_2"]);
  await visitor.seesColumn("Reads", ["orders"]);
  await visitor.seesColumn("Changelogs", ["counter-changelog"]);
  await visitor.shoot("group-streams");
}

/**
 * @param {Visitor} visitor
 * @param {string} markup
 */
async function producers(visitor, markup) {
  await visitor.follow("Overview");
  await visitor.sees("is held back, since its partition has fewer than three replicas");
  await visitor.sees("alluvion producer list");
  await visitor.follow("Details");
  await visitor.page.getByLabel("Client, user or topic").fill("clicks");
  await visitor.seesColumn("Client", [markup]);
  await visitor.seesColumn("Path", ["held back"]);
  await visitor.sees("sticky.partitioning.linger.ms=250");
  await visitor.shoot("producers");
}

/**
 * @param {Visitor} visitor
 * @param {string} markup
 */
async function schemas(visitor, markup) {
  /** @param {string} tag */
  const lines = async (tag) =>
    (await visitor.page.locator(`.diff ${tag}`).allTextContents()).join("").replace(/[-+\s]/g, "");
  await visitor.follow("Schemas");
  await visitor.seesColumn("Latest version", ["1", "2"]);
  await visitor.shoot("schemas");
  await visitor.follow(markup);
  await visitor.sees(`alluvion schema get --version 1 '${markup.replaceAll("'", "'\\''")}'`);
  await visitor.shoot("schema-markup");
  await visitor.goBack();
  await visitor.follow("invoices-value");
  await visitor.sees("Version 2 against version 1");
  assert.equal(await lines("del"), '"type":"int"');
  assert.equal(await lines("ins"), '"type":"long"},{"name":"note","type":"string","default":""');
  await visitor.shoot("schema");
  await visitor.choose("Version", "1");
  await visitor.choose("Compared with", "2");
  await visitor.sees("Version 1 against version 2");
  assert.equal(await lines("ins"), '"type":"int"');
  assert.deepEqual(await visitor.page.evaluate(wrongDiffs), []);
}

/** Runs in the page. A diff must give back both its texts: all short ones, and two that are too long to compare. */
async function wrongDiffs() {
  const { diff } = await import("./diff.js");
  const short = Array.from({ length: 81 }, (_, number) => [...number.toString(3)].join("\n"));
  const long = [2, 3].map((step) => Array.from({ length: 2500 }, (_, at) => at * step).join("\n"));
  const pairs = [long, ...short.flatMap((before) => short.map((after) => [before, after]))];
  return pairs.filter(([before, after]) => {
    const lines = diff(before, after);
    /** @param {string} other */
    const without = (other) => lines.flatMap(([sign, line]) => (sign === other ? [] : line));
    return without("+").join("\n") !== before || without("-").join("\n") !== after;
  });
}

/** @param {Visitor} visitor */
async function tables(visitor) {
  await visitor.follow("Tables");
  await visitor.seesColumn("Rows", ["7"]);
  await visitor.shoot("tables");
  await visitor.follow("invoices");
  await visitor.seesTiles({ State: "active", Rows: "7", Lag: "0", Mode: "append" });
  await visitor.sees(`ENDPOINT '${visitor.stage.origin}/iceberg'`);
  await visitor.shoot("table");
}

/** @param {Visitor} visitor */
async function mirrors(visitor) {
  await visitor.cue("write to the mirror's source");
  await visitor.follow("Mirrors");
  await visitor.seesColumn("Progress", ["75%"]);
  await visitor.shoot("mirrors");
  await visitor.follow("old");
  await visitor.seesTiles({ State: "paused", "Offsets to go": "10" });
  await visitor.seesColumn("Name", ["legacy"]);
  await visitor.sees("alluvion mirror resume old");
  await visitor.shoot("mirror");
  await visitor.follow("Overview");
  await visitor.cue("resume the mirror without its source");
  await visitor.sees("alluvion mirror status old");
  // Another system's outage needs attention, but leaves this cluster healthy.
  await visitor.seesTiles({ Health: "Healthy" });
  await visitor.shoot("overview-attention");
  await visitor.follow("Details");
  await visitor.seesTiles({ State: "failing" });
}

/**
 * @param {Visitor} visitor
 * @param {{ markup: string }} given
 */
module.exports = async (visitor, { markup }) => {
  await refreshes(visitor);
  for (const part of [topic, groups, producers, schemas, tables, mirrors]) await part(visitor, markup);
};
