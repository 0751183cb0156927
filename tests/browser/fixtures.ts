// A cluster under `troika dev`, and a Chromium that trusts its CA the way a user's would.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { test as base, type Browser, expect, type Page } from "@playwright/test";

export const TROIKA = fileURLToPath(new URL("../../target/debug/troika", import.meta.url));
/** Each worker has 200 ports from here. */
export const FIRST_PORT = 20_000 + 200 * Number(process.env.TEST_PARALLEL_INDEX ?? 0);

export interface Cluster {
  ca: string;
  token: string;
  nodes: { id: number; url: string; console: string; pid: number }[];
}

interface Fixtures {
  scratch: string;
  cluster: Cluster;
  /** Each in a browser of its own. */
  openTab: () => Promise<Page>;
  tab: Page;
}

export const test = base.extend<Fixtures>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads the fixtures from the pattern
  scratch: async ({}, use): Promise<void> => {
    const scratch = mkdtempSync(join(tmpdir(), "troika-browser-"));
    await use(scratch);
    rmSync(scratch, { recursive: true, force: true, maxRetries: 5 });
  },

  cluster: async ({ scratch }, use): Promise<void> => {
    const dev = spawn(TROIKA, ["dev", "--dir", scratch, "--base-port", String(FIRST_PORT)], {
      stdio: ["ignore", "ignore", "inherit"],
    });
    const ended = once(dev, "exit");
    const file = join(scratch, "cluster.json");
    try {
      await expect.poll(() => existsSync(file) || dev.exitCode !== null, { timeout: 60_000 }).toBe(true);
      await use(JSON.parse(readFileSync(file, "utf8")) as Cluster);
    } finally {
      dev.kill("SIGTERM");
      await ended;
    }
  },

  openTab: async ({ playwright, scratch, cluster }, use): Promise<void> => {
    const store = join(scratch, ".pki", "nssdb");
    mkdirSync(store, { recursive: true });
    execFileSync("certutil", ["-d", `sql:${store}`, "-N", "--empty-password"]);
    execFileSync("certutil", ["-d", `sql:${store}`, "-A", "-t", "C,,", "-n", "troika", "-i", cluster.ca]);
    const browsers: Browser[] = [];
    await use(async () => {
      const browser = await playwright.chromium.launch({
        executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
        env: { PATH: process.env.PATH ?? "", HOME: scratch },
      });
      browsers.push(browser);
      return (await browser.newContext()).newPage();
    });
    await Promise.all(browsers.map((browser) => browser.close()));
  },

  tab: async ({ openTab }, use): Promise<void> => {
    await use(await openTab());
  },
});
