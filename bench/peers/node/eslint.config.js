import js from "@eslint/js";

// tsc checks that names are defined, and knows Node's globals.
export default [js.configs.recommended, { rules: { "no-undef": "off" } }];
