const { recommended } = require("@eslint/js").configs;
const { browser, node } = require("globals");

const pages = ["admin/console/**/*.js"];

module.exports = [
  recommended,
  { ignores: pages, languageOptions: { sourceType: "commonjs", globals: node } },
  { files: pages, languageOptions: { sourceType: "module", globals: browser } },
];
