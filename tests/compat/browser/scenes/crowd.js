// 10,000 topics and 1,000 groups.

/** @param {import("../visitor.js").Visitor} visitor */
module.exports = async (visitor) => {
  const filter = visitor.page.getByLabel("Filter by name");
  await visitor.open("");
  await visitor.seesTiles({ Health: "Healthy", Stored: /B$/ });
  await visitor.follow("Topics");
  await visitor.sees("1–50 of 10,000");
  await visitor.press("Next");
  await visitor.sees("51–100 of 10,000");
  await visitor.shoot("crowd-topics", false);
  await visitor.open("topics?from=9950");
  await visitor.seesColumn("Name", /,t-9999$/);
  await filter.fill("t-9");
  await visitor.sees("1–50 of over 550");
  await filter.fill("t-999");
  await visitor.sees("11 found");
  await visitor.follow("t-999");
  await visitor.follow("Browse records");
  await visitor.seesColumn("Value", ["the last"]);

  await visitor.follow("Groups");
  await visitor.sees("1–50 of 1,000");
  await visitor.shoot("crowd-groups", false);
  await filter.fill("g-999");
  await visitor.seesColumn("Lag", ["1"]);
  await visitor.follow("g-999");
  await visitor.seesColumn("Topic", ["t-999"]);
};
