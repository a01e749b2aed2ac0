// Three brokers under load meet one trouble after another.
/* global document, getSelection, scrollTo */
const assert = require("node:assert/strict");

/** @typedef {import("../visitor.js").Visitor} Visitor */

/** @param {Visitor} visitor */
async function seesNoticeWithAge(visitor) {
  const warning = visitor.page.locator("#warning");
  await visitor.finds(() => warning.textContent(), /does not answer\. What is shown is \d+ \w+ old/);
  const { y, height } = await warning.boundingBox();
  assert.ok(y >= 0 && y + height < 200, `the notice is at ${y}`);
}

/** @param {Visitor} visitor */
async function underLoad(visitor) {
  await visitor.open("");
  await visitor.seesTiles({ Health: "Healthy", "Brokers live": "3 of 3", "Store cost a month": /^\$[1-9]/ });
  for (const figure of [/^Produced [1-9]/, /^p99 \d/]) await visitor.sees(figure);
  const prices = await visitor.page.locator('td[data-title="A month"]').allTextContents();
  const [puts, gets, storage, total] = prices.map((it) => Number(it.replace(/\D/g, "")));
  assert.equal(puts + gets + storage, total);
  await visitor.shoot("overview");

  await visitor.follow("Producers");
  await visitor.sees(/It goes inline, which costs \$\d+\.\d\d a month between zones/);
  await visitor.sees("linger.ms=250");
  await visitor.shoot("producers-inline");
  await visitor.follow("Overview");
}

/** @param {Visitor} visitor */
async function withMostBrokersDown(visitor) {
  await visitor.sees("This broker cannot reach most of its cluster.");
  await visitor.seesTiles({ Health: "Degraded", "Brokers live": "1 of 3", Stored: "–", "Store cost a month": "–" });
  await visitor.seesColumn("A month", ["–", "–", "–", "–"]);
  await visitor.sees("alluvion cluster decommission 2");
  await visitor.shoot("overview-outage");
  await visitor.follow("Groups");
  await visitor.sees("A coordinator does not answer, so groups may be missing.");
  await visitor.follow("Topics");
  await visitor.page.getByLabel("Filter by name").fill("orders");
  await visitor.seesColumn("Offsets", ["–"]);
  await visitor.seesColumn("Size", ["–"]);
  await visitor.seesColumn("Partitions", /of 6 unavailable/);
  await visitor.shoot("topics-outage");
}

/** @param {Visitor} visitor */
module.exports = async (visitor) => {
  const { page, cue } = visitor;
  await underLoad(visitor);

  const chart = page.getByRole("img", { name: "Throughput" });
  // There must be a past to lose.
  await visitor.finds(() => chart.locator("path").first().getAttribute("d"), /(L.*){3}/);
  await cue("restart broker 2");
  await visitor.seesTiles({ Health: "Healthy", "Brokers live": "3 of 3", Stored: /B$/ });
  await visitor.sees("The shaded part lacks broker");
  const isPresentClear = async () => {
    const [whole, gap] = [await chart.boundingBox(), await chart.locator("rect").boundingBox()];
    return gap.x + gap.width < whole.x + whole.width - 5;
  };
  await visitor.finds(isPresentClear, true);
  assert.match(await chart.locator("path.partial").first().getAttribute("d"), /L/);
  await visitor.shoot("overview-restart");

  await cue("make the store refuse writes");
  await visitor.sees(/broker \d cannot write to the store: .*503/);
  await visitor.sees("alluvion doctor");
  await visitor.seesTiles({ Health: "Degraded" });
  await visitor.shoot("overview-store");
  await cue("mend the store");
  await visitor.seesTiles({ Health: "Healthy" });

  await page.evaluate(() => scrollTo(0, document.body.scrollHeight));
  await cue("pause this broker");
  await seesNoticeWithAge(visitor);
  await visitor.seesTiles({ Health: "Unknown", "Brokers live": "–" });
  await visitor.shoot("overview-paused", false);
  await cue("let it go on");
  await page.locator("#warning").waitFor({ state: "hidden" });

  // A page of records is not refreshed, and must still notice.
  const reader = await visitor.another();
  await reader.open("records?name=orders");
  await reader.seesColumn("Offset", /\d/);
  await cue("stop the other brokers");
  await withMostBrokersDown(visitor);

  await page.getByRole("link", { name: "orders" }).selectText();
  await cue("stop this broker");
  await Promise.all([visitor, reader].map(seesNoticeWithAge));
  assert.equal(await page.evaluate(() => String(getSelection())), "orders");
};
