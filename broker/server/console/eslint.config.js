import { createRequire } from "node:module";

// `make lint-console` installs the packages there.
const require = createRequire(new URL("../../../.cache/console-lint/", import.meta.url));
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "srcdoc"];

export default [
  require("@eslint/js").configs.recommended,
  {
    rules: {
      // tsc checks this, and knows the browser's globals.
      "no-undef": "off",
      eqeqeq: ["error", "always", { null: "ignore" }],
      "prefer-const": "error",
      "no-eval": "error",
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message: "Use h()." }))],
    },
  },
];
