import js from "@eslint/js";

// The type checker knows which names the browser and Node.js define.
export default [js.configs.recommended, { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } }];
