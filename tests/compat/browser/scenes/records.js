// Browsing and searching records.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { createServer } = require("node:http");

/** @typedef {import("../visitor.js").Visitor} Visitor */

/**
 * So many numbers from `first` down, as text.
 * @param {number} first
 * @param {number} length
 */
function down(first, length, step = 1) {
  return Array.from({ length }, (_, index) => `${first - step * index}`);
}

/**
 * @param {Visitor} visitor
 * @param {string[]} numbers
 */
function seesRecords(visitor, numbers) {
  const values = numbers.map((it) => `record ${it}`);
  return visitor.seesColumn("Value", values);
}

/** @param {Visitor} visitor */
async function latestAndOlder(visitor) {
  for (const topic of ["large", "aborted"]) {
    await visitor.open(`records?name=${topic}&offset=0`);
    await visitor.press("Latest");
    await visitor.seesColumn("Offset", down(29, 25));
  }
  await visitor.open("records?name=compacted");
  await visitor.seesColumn("Offset", ["3999", ...down(3900, 24, 100)]);
  await visitor.press("Older");
  await visitor.seesColumn("Offset", down(1500, 16, 100));
  assert.ok(await visitor.button("Older").isDisabled());
}

/** @param {Visitor} visitor */
async function acrossPartitions(visitor) {
  const { page } = visitor;
  await visitor.follow("Topics");
  await visitor.follow("sparse");
  await visitor.follow("Browse records");
  await seesRecords(visitor, down(59, 25));
  await visitor.shoot("records");
  const address = page.url().split("#/")[1];

  await page.getByLabel("From time").fill("2026-01-01T00:00:50");
  await visitor.press("Show");
  await seesRecords(visitor, down(59, 10));
  await visitor.choose("Partition", "3");
  await seesRecords(visitor, down(58, 5, 2));
  assert.equal(await page.getByLabel("From time").inputValue(), "2026-01-01T00:00:50");
  await page.getByLabel("or offset").fill("28");
  await visitor.press("Show");
  await seesRecords(visitor, ["58", "56"]);
  await visitor.choose("Partition", "All");
  await seesRecords(visitor, down(59, 25));

  await visitor.press("Live tail");
  await visitor.cue("write to partition 1");
  await visitor.seesColumn("Value", /^just now,record 59,/);
  const elsewhere = await visitor.another();
  await elsewhere.open(address);
  await seesRecords(elsewhere, down(59, 25));
  await elsewhere.press("Newer");
  await elsewhere.seesColumn("Value", ["just now"]);
  await elsewhere.page.close();

  await visitor.open("records?name=sparse&offset=abc");
  await visitor.sees('The link has offset="abc", but that must be a whole number.');
}

/**
 * @param {Visitor} visitor
 * @param {string} markup
 */
async function oddRecords(visitor, markup) {
  await visitor.open("records?name=logs&offset=60");
  await visitor.seesColumn("Key", ["null", "ff 00binary, in hex", markup, "2671"]);
  const coloured = String.raw`\x1b[31mERROR\x1b[0m the disk is full`;
  await visitor.seesColumn("Value", ['{"customer":"ann"}decoded by schema 1', "null", markup, coloured]);
  await visitor.seesColumn("Headers", ["", "", `${markup}: ${markup}`, ""]);
  await visitor.shoot("records-odd");
}

/**
 * @param {Visitor} visitor
 * @param {string} markup
 */
async function search(visitor, markup) {
  /** @param {string} predicates */
  const find = async (predicates) => {
    await visitor.page.getByLabel("Where").fill(predicates);
    await visitor.press("Search");
  };
  await visitor.follow("Topic");
  await visitor.follow("Search");
  await find("service=api");
  await visitor.sees("expected key, value, header.NAME or value.NAME");
  await visitor.sees("For a member of a JSON value, write value.service=api");
  const lines = visitor.page.locator(".notice pre");
  assert.deepEqual(await lines.allInnerTexts(), ["  service=api", "  ^"]);
  await visitor.shoot("search-error");
  for (const [predicate, cause] of [
    ["value.service==api", "the operator is a single ="],
    ['value.service="api"', "quotes are part of the text"],
    ["value.service=api ", "spaces around the text are part of it"],
  ]) {
    await find(predicate);
    await visitor.sees(cause);
    await visitor.sees("0 matches");
  }

  await find("value.service=api");
  await visitor.sees("60 matches");
  for (const [step, offsets] of [
    ["Older", down(34, 25)],
    ["Older", down(9, 10)],
    ["Newer", down(34, 25)],
    ["Newer", down(59, 25)],
  ]) {
    await visitor.press(step);
    await visitor.seesColumn("Offset", offsets);
  }
  assert.ok(await visitor.button("Newer").isDisabled());
  await find(`key^=<script>\nvalue=${markup}`);
  await visitor.seesColumn("Value", [markup]);
  await visitor.sees("1 match");
  await visitor.shoot("search");
}

/** @param {Visitor} visitor */
async function tryFromAnotherSite({ stage: { browser, origin } }) {
  const site = createServer((_, reply) => reply.end(`<!doctype html><iframe src="${origin}">`));
  await once(site.listen(0, "127.0.0.1").unref(), "listening");
  const page = await browser.newPage();
  await page.goto(`http://127.0.0.1:${site.address().port}`);
  assert.equal(await page.frames()[1].locator("nav").count(), 0);
  /** @param {string} url */
  const read = (url) =>
    fetch(url).then(
      () => "read",
      (error) => error.name,
    );
  assert.equal(await page.evaluate(read, `${origin}/api/topics`), "TypeError");
}

/**
 * @param {Visitor} visitor
 * @param {{ markup: string }} given
 */
module.exports = async (visitor, { markup }) => {
  await latestAndOlder(visitor);
  await acrossPartitions(visitor);
  await oddRecords(visitor, markup);
  await search(visitor, markup);
  await tryFromAnotherSite(visitor);
};
