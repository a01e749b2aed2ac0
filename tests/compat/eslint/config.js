const { recommended } = require("@eslint/js").configs;

const globals = ["Buffer", "URL", "console", "fetch", "process"].map((name) => [name, "readonly"]);

module.exports = [
  recommended,
  { languageOptions: { sourceType: "commonjs", globals: Object.fromEntries(globals) } },
];
