// Plays a scene in the console, at a desktop's width and a phone's at once. Arguments: URL SCENE JSON
//
// A scene's cue is printed once both have come to it, and a line of input lets them go on.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { createInterface } = require("node:readline");
const { chromium } = require("playwright-core");
const { Visitor } = require("./visitor.js");

const [origin, scene, given] = process.argv.slice(2);
const SCREENS = {
  desktop: { viewport: { width: 1280, height: 640 } },
  phone: { viewport: { width: 390, height: 700 }, hasTouch: true, isMobile: true },
};
const QUIET = [
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--disable-quic",
  "--disable-gpu",
  "--no-proxy-server",
  `--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE ${new URL(origin).hostname}`,
];

/**
 * @param {import("node:readline").Interface} input
 * @returns {(text: string) => Promise<void>}
 */
function cues(input) {
  /** @type {(() => void)[]} */
  const waiting = [];
  return async (text) => {
    const done = new Promise((resolve) => waiting.push(() => resolve(undefined)));
    if (waiting.length === Object.keys(SCREENS).length) {
      console.log(text);
      await once(input, "line");
      waiting.splice(0).forEach((resume) => resume());
    }
    await done;
  };
}

async function main() {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: QUIET });
  const input = createInterface({ input: process.stdin });
  const closed = once(input, "close").then(() => browser.close());
  /** @type {import("./visitor.js").Stage} */
  const stage = { browser, origin, cue: cues(input), faults: [] };
  try {
    const play = require(`./scenes/${scene}.js`);
    const plays = Object.entries(SCREENS).map(async ([screen, options]) => {
      const visitor = await Visitor.arrive(stage, screen, options);
      await play(visitor, JSON.parse(given)).catch(async (/** @type {Error} */ error) => {
        console.error(`On the ${screen}:`, await visitor.page.locator("body").innerText());
        throw error;
      });
    });
    await Promise.all(plays);
    assert.deepEqual(stage.faults, []);
    console.log("the end");
  } finally {
    input.close();
    process.stdin.destroy();
    await closed;
  }
}

main();
