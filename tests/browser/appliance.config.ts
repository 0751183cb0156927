import { defineConfig } from "@playwright/test";

import usual from "./playwright.config.js";

// Three emulated machines may share two cores.
export default defineConfig({ ...usual, testMatch: "*.vm.ts", timeout: 3_600_000, expect: { timeout: 180_000 } });
