// Creates a container, which object_store cannot do. Arguments: ENDPOINT ACCOUNT KEY CONTAINER
const { createHmac } = require("node:crypto");

const [endpoint, account, key, container] = process.argv.slice(2);
const url = new URL(`${endpoint}/${container}?restype=container`);
const headers = { "x-ms-date": new Date().toUTCString(), "x-ms-version": "2023-11-03" };
const standardHeaders = Array(11).fill("");
const signed = [
  "PUT",
  ...standardHeaders,
  ...Object.entries(headers).map(([name, value]) => `${name}:${value}`),
  `/${account}${url.pathname}`,
  "restype:container",
];
const hmac = createHmac("sha256", Buffer.from(key, "base64")).update(signed.join("\n"));
headers.authorization = `SharedKey ${account}:${hmac.digest("base64")}`;

fetch(url, { method: "PUT", headers }).then(async (reply) => {
  if (!reply.ok) throw new Error(await reply.text());
});
