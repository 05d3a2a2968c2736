// CommonJS, so that these are found in the cache through NODE_PATH.
const js = require("@eslint/js");
const globals = require("globals");
const typescript = require("typescript-eslint");

module.exports = [
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  ...typescript.configs.strict.map((config) => ({ ...config, files: ["**/*.ts"] })),
];
