import { defineConfig } from "@playwright/test";

export default defineConfig({
  forbidOnly: true,
  reporter: "list",
  timeout: 90_000,
  workers: 1,
});
