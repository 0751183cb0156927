// Playwright fixtures. Each test gets its own nodes and browser, so the tests can run in any order.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { test as base, type Browser, expect, type Page } from "@playwright/test";

import { chromiumPath, FIRST_PORT, TROIKA } from "./environment.js";
import { Fleet } from "./fleet.js";
import { Operator } from "./operator.js";

export interface Cluster {
  ca: string;
  token: string;
  nodes: { id: number; url: string; console: string; pid: number }[];
}

interface Fixtures {
  scratch: string;
  /** A cluster under `troika dev`, in `scratch`. */
  cluster: Cluster;
  /** Opens a new browser that trusts the CA of `cluster`. */
  openTab: () => Promise<Page>;
  tab: Page;
  /** Has no machines yet. */
  fleet: Fleet;
  isMockSgx: boolean;
  /** The test fails if its page reports an error. */
  operator: Operator;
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
        executablePath: chromiumPath(),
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

  isMockSgx: [false, { option: true }],

  fleet: async ({ scratch, isMockSgx }, use): Promise<void> => {
    const fleet = new Fleet(scratch, isMockSgx);
    await use(fleet);
    await fleet.killAll();
  },

  // eslint-disable-next-line no-empty-pattern -- as above
  operator: async ({}, use): Promise<void> => {
    const operator = await Operator.launch();
    await use(operator);
    await operator.close();
    expect(operator.pageErrors).toEqual([]);
  },
});

/** Machines 0 to 2 of `fleet` are a cluster, and `operator` is signed in on node 0. */
export const signedInTest = test.extend({
  operator: async ({ fleet, operator }, use): Promise<void> => {
    await fleet.createCluster();
    await operator.signIn(fleet.url(0, "console"), fleet.path("administrator-key.pem"), "");
    await use(operator);
  },
});
