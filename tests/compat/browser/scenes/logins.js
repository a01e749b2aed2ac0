// An ordinary user, whose rights and login change under them.
const assert = require("node:assert/strict");

/** @typedef {import("../visitor.js").Visitor} Visitor */

/**
 * The login's token is swapped for one that has expired, as if time had passed.
 * @param {Visitor} visitor
 * @param {{ token: string, expired: string }} given
 */
async function expiry(visitor, { token, expired }) {
  const { page } = visitor;
  await page.getByLabel("Token").fill(token);
  await page.getByLabel("Token").press("Enter");
  await visitor.seesTiles({ Offsets: "2" });
  await page.route("**/api/**", (route) => {
    const headers = route.request().headers();
    if (headers.authorization) headers.authorization = `Bearer ${expired}`;
    return route.continue({ headers });
  });
  await visitor.sees("You have been logged out. The token is not valid: it has expired.");
  await visitor.shoot("login-expired");
}

/**
 * @param {Visitor} visitor
 * @param {{ password: string, token: string, expired: string }} given
 */
module.exports = async (visitor, given) => {
  const { page, cue } = visitor;
  /** @param {string} password */
  const logIn = async (password) => {
    await page.getByLabel("User").fill("svc:etl");
    await page.getByLabel("Password").fill(password);
    await page.getByLabel("Password").press("Enter");
  };
  await visitor.open("");
  await logIn("wrong");
  await visitor.sees("The login is not valid.");
  await logIn(given.password);
  await visitor.seesColumn("Name", ["open"]);
  assert.equal(await page.locator(".notice").count(), 0);
  await visitor.sees("svc:etl");
  await visitor.shoot("first-screen");

  await visitor.press("Log out");
  const refusal = page.waitForResponse(/api\/groups/);
  await visitor.follow("Groups");
  assert.equal((await refusal).status(), 401);
  await logIn(given.password);
  await visitor.sees("There are none that you may see.");

  await visitor.open("topic?name=open");
  await visitor.seesTiles({ Offsets: "2" });
  await cue("take the right away");
  await visitor.sees("svc:etl needs an ACL that allows describe on topic open.");
  assert.equal(await page.locator(".tiles").count(), 0);
  await cue("give it back");
  await visitor.seesTiles({ Offsets: "2" });

  await cue("delete the user");
  await visitor.sees("Its password has changed, or its user is gone.");
  await expiry(visitor, given);
};
