// Over TLS from another machine, by certificate and by password.
const assert = require("node:assert/strict");

/** @typedef {import("../visitor.js").Visitor} Visitor */

/**
 * @param {Visitor} visitor
 * @param {string} user
 */
async function seesOnlyItsTopic(visitor, user) {
  await visitor.seesColumn("Name", ["open"]);
  await visitor.finds(() => visitor.page.locator("#account .name").textContent(), user);
  await visitor.follow("open");
  await visitor.follow("Browse records");
  await visitor.seesColumn("Value", ["a record"]);
  await visitor.open("records?name=hidden");
  await visitor.sees(`${user} needs an ACL that allows read on topic hidden.`);
}

/**
 * @param {Visitor} visitor
 * @param {{ admin: string, ann: string, password: string }} given Two files with a key and its certificate.
 */
module.exports = async (visitor, given) => {
  const { origin } = visitor.stage;
  /** @param {string} path */
  const withCertificate = (path) =>
    visitor.another({ clientCertificates: [{ origin, certPath: path, keyPath: path }] });

  const admin = await withCertificate(given.admin);
  await admin.open("");
  await admin.seesTiles({ Health: "Healthy" });
  const ann = await withCertificate(given.ann);
  await ann.open("");
  await seesOnlyItsTopic(ann, "CN=ann,O=Tests");
  await ann.shoot("certificate");

  // The browser itself does not know the tests' authority.
  await assert.rejects(visitor.open(""), /ERR_CERT_AUTHORITY_INVALID/);
  const bob = await visitor.another({ ignoreHTTPSErrors: true });
  await bob.open("");
  await bob.page.getByLabel("User").fill("bob");
  await bob.page.getByLabel("Password").fill(given.password);
  await bob.press("Log in");
  await seesOnlyItsTopic(bob, "bob");
};
