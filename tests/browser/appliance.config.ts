import { defineConfig } from "@playwright/test";

import base from "./playwright.config.js";

// Three emulated machines may share two cores.
export default defineConfig({ ...base, testMatch: "*.vm.ts", timeout: 3_600_000, expect: { timeout: 180_000 } });
