import { defineConfig } from "@playwright/test";

export default defineConfig({
  forbidOnly: true,
  fullyParallel: true,
  reporter: "list",
  timeout: 180_000,
  expect: { timeout: 40_000 },
  workers: 2,
});
