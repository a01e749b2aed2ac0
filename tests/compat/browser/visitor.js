// A person in front of the console: what they do, and what they see.
/* global document, getComputedStyle, NodeFilter, window */
const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");

/**
 * @typedef {object} Stage
 * @property {import("playwright-core").Browser} browser
 * @property {string} origin
 * @property {(text: string) => Promise<void>} cue
 * @property {string[]} faults What has gone wrong in any page.
 */

/** It only ends a scene that would hang. */
const PATIENCE_MS = 120_000;

/** Runs in the page, and lists what would make it hard to read. */
function blemishes() {
  const { scrollWidth, clientWidth } = document.documentElement;
  const found = scrollWidth > clientWidth ? [`the page is ${scrollWidth} px wide`] : [];
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const { data, parentElement } = texts.currentNode;
    if (!data.trim() || !parentElement.checkVisibility()) continue;
    const size = parseFloat(getComputedStyle(parentElement).fontSize);
    if (size < 11 || parentElement.closest("svg")) found.push(`"${data}" is small, or scaled`);
    for (const { 0: word, index } of data.slice(0, 200).matchAll(/(?<!\S)\w{2,20}(?!\S)/g)) {
      const range = document.createRange();
      range.setStart(texts.currentNode, index);
      range.setEnd(texts.currentNode, index + word.length);
      const lines = new Set([...range.getClientRects()].map((it) => it.top));
      if (lines.size > 1) found.push(`"${word}" is broken`);
    }
  }
  if (window.hit || document.querySelector("main script, main img")) found.push("markup has run");
  return found;
}

class Visitor {
  /**
   * @param {Stage} stage
   * @param {string} screen
   * @param {import("playwright-core").BrowserContextOptions} options
   */
  static async arrive(stage, screen, options) {
    const page = await stage.browser.newPage(options);
    page.setDefaultTimeout(PATIENCE_MS);
    const { faults, origin } = stage;
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (it) => /Content.Security.Policy/.test(it.text()) && faults.push(it.text()));
    page.on("request", (it) => it.url().startsWith(`${origin}/`) || faults.push(it.url()));
    return Object.assign(new Visitor(), { stage, screen, options, page, cue: stage.cue });
  }

  /**
   * Somebody else, with the same screen.
   * @param {import("playwright-core").BrowserContextOptions} [options]
   */
  another(options) {
    return Visitor.arrive(this.stage, this.screen, { ...this.options, ...options });
  }

  /** @param {string} address What follows `#/`. */
  async open(address) {
    await this.#moves(() => this.page.goto(`${this.stage.origin}/#/${address}`));
  }

  /** @param {string} name */
  async follow(name) {
    await this.#moves(() => this.page.getByRole("link", { name, exact: true }).first().click());
  }

  /** @param {string} name */
  async press(name) {
    await this.#moves(() => this.button(name).click());
  }

  /**
   * @param {string} label
   * @param {string} option
   */
  async choose(label, option) {
    await this.#moves(() => this.page.getByRole("combobox", { name: label }).selectOption(option));
  }

  async goBack() {
    await this.#moves(() => this.page.goBack());
  }

  /**
   * Does something that may lead to another page, and waits for that page's data.
   * @param {() => Promise<unknown>} action
   */
  async #moves(action) {
    await action();
    // The page hears of a new address in a task of its own.
    await this.page.evaluate(() => new Promise((resolve) => setTimeout(resolve, 20)));
    await this.page.locator('main[aria-busy="false"]').waitFor();
  }

  /** @param {string} name */
  button(name) {
    return this.page.getByRole("button", { name, exact: true }).first();
  }

  /** @param {string | RegExp} text */
  async sees(text) {
    await this.page.getByText(text).filter({ visible: true }).first().waitFor();
  }

  /**
   * Waits until `read` gives what is expected.
   * @param {() => Promise<unknown>} read
   * @param {unknown} expected
   */
  async finds(read, expected) {
    for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(50)) {
      const found = await read();
      try {
        return expected instanceof RegExp
          ? assert.match(String(found), expected)
          : assert.deepEqual(found, expected);
      } catch (error) {
        if (Date.now() > deadline) throw error;
      }
    }
  }

  /**
   * @param {string} title
   * @param {string[] | RegExp} cells
   */
  async seesColumn(title, cells) {
    await this.finds(() => this.page.locator(`td[data-title="${title}"]`).allTextContents(), cells);
  }

  /** @param {Record<string, string | RegExp>} figures By their labels. */
  async seesTiles(figures) {
    for (const [label, figure] of Object.entries(figures)) {
      const tile = this.page.locator(`.tiles .card:has(> span:text-is("${label}")) strong`);
      await this.finds(() => tile.innerText(), figure);
    }
  }

  /**
   * Checks that the page can be read, and takes its picture in light and in dark.
   * @param {string} name
   */
  async shoot(name, fullPage = true) {
    assert.deepEqual(await this.page.evaluate(blemishes), [], name);
    for (const colorScheme of ["dark", "light"]) {
      await this.page.emulateMedia({ colorScheme });
      const path = `${process.env.SCREENSHOTS}/${name}-${this.screen}-${colorScheme}.png`;
      await this.page.screenshot({ path, fullPage });
    }
  }
}

module.exports = { Visitor };
