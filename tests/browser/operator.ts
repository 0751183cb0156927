// A page object for the console: an operator's actions, and the checks that apply to every page.

import { join } from "node:path";

import { AxeBuilder } from "@axe-core/playwright";
import { type Browser, chromium, expect, type Locator, type Page } from "@playwright/test";

import { chromiumPath } from "./environment.js";

/** The overview's headline when all three nodes are up. */
export const HEALTHY = "Serving, and can lose 1 node";
export const PASSPHRASE = "correct horse bättery";
const WIDE = { width: 1360, height: 900 };
const NARROW = { width: 380, height: 800 };

/** Nodes, whether they are processes or virtual machines. */
interface Machines {
  path: (name: string) => string;
  code: (machine: number) => string;
  address: (machine: number, port: "console") => string;
}

export class Operator {
  /** Uncaught errors, breaches of the content security policy, and requests to other origins. */
  readonly pageErrors: string[] = [];

  private constructor(
    private readonly browser: Browser,
    readonly page: Page,
  ) {
    page.on("pageerror", (error) => this.pageErrors.push(error.message));
    page.on("dialog", (dialog) => this.pageErrors.push(dialog.message()));
    page.on("console", (message) => {
      if (/Content Security Policy|Trusted/i.test(message.text())) this.pageErrors.push(message.text());
    });
    const visited = new Set<string>();
    page.on("request", (request) => {
      const { origin } = new URL(request.url());
      if (request.isNavigationRequest()) visited.add(origin);
      if (!visited.has(origin)) this.pageErrors.push(request.url());
    });
  }

  static async launch(timeoutMs = 40_000): Promise<Operator> {
    const browser = await chromium.launch({ executablePath: chromiumPath() });
    const context = await browser.newContext({ ignoreHTTPSErrors: true, viewport: WIDE });
    context.setDefaultTimeout(timeoutMs);
    return new Operator(browser, await context.newPage());
  }

  async close(): Promise<void> {
    await this.browser.close();
  }

  get dialog(): Locator {
    return this.page.getByRole("dialog");
  }

  table(name: string): Locator {
    return this.page.getByRole("table", { name, exact: true });
  }

  /** `press`, `fill` and `tick` act on the open dialog, if there is one. */
  async press(name: string): Promise<void> {
    await (await this.scope()).getByRole("button", { name, exact: true }).click();
  }

  async fill(fields: Record<string, string>): Promise<void> {
    for (const [label, value] of Object.entries(fields)) {
      await (await this.scope()).getByLabel(label, { exact: true }).fill(value);
    }
  }

  async tick(text: string): Promise<void> {
    await (await this.scope()).getByRole("checkbox", { name: text }).check();
  }

  /** Presses a dialog's button, and waits until the dialog has closed. */
  async confirm(name: string): Promise<void> {
    await this.press(name);
    await expect(this.dialog).toBeHidden();
  }

  async go(...links: string[]): Promise<void> {
    for (const name of links) await this.page.getByRole("navigation").getByRole("link", { name, exact: true }).click();
  }

  async expectText(text: string | RegExp): Promise<void> {
    await expect(this.page.getByText(text).first()).toBeVisible();
  }

  async save(button: string, path: string): Promise<void> {
    const [download] = await Promise.all([this.page.waitForEvent("download"), this.press(button)]);
    await download.saveAs(path);
  }

  async signIn(url: string, keyFile: string, passphrase = PASSPHRASE): Promise<void> {
    await this.page.goto(url);
    await this.page.getByLabel("Key file").setInputFiles(keyFile);
    await this.fill({ Passphrase: passphrase });
    await this.page.keyboard.press("Enter");
  }

  /** Runs setup up to the step that adds nodes. The key is saved as key.pem. */
  async claimFirst(fleet: Machines): Promise<void> {
    await this.fill({ Passphrase: PASSPHRASE, "Passphrase again": PASSPHRASE });
    await this.save("Create and download", fleet.path("key.pem"));
    await this.fill({ "Claim code": fleet.code(0).toLowerCase() });
    await this.press("Claim");
  }

  async addNode(fleet: Machines, machine: number): Promise<void> {
    await this.press("Add a node");
    await this.fill({ "Console address": fleet.address(machine, "console"), "Claim code": fleet.code(machine) });
    await this.confirm("Claim");
  }

  /** Forms a cluster from the listed nodes. */
  async formCluster(): Promise<void> {
    await this.fill({ "Your name": "operator" });
    await this.tick("I trust these nodes");
    await this.press("Form the cluster");
    await this.tick("These are all the keys");
  }

  /** Runs the setup steps after the cluster is formed. Saves share-1 to share-3 and cluster.json. */
  async finishSetup(fleet: Machines): Promise<void> {
    await this.press("Confirm");
    await this.press("Make the shares");
    for (const number of ["1", "2", "3"]) await this.save(`Download share ${number}`, fleet.path(`share-${number}`));
    await this.tick("I have saved every share");
    await this.press("Use these shares");
    await this.press("Finish with self-signed certificates");
    await this.save("Download cluster.json", fleet.path("cluster.json"));
  }

  /** The console then does not resume setup when it is loaded again. */
  async abandonSetup(): Promise<void> {
    await this.page.evaluate("localStorage.clear()");
  }

  /** Checks both themes for serious accessibility faults, horizontal scrolling and page errors. */
  async checkPage(name: string): Promise<void> {
    await expect(this.page.getByText("Loading…")).toHaveCount(0);
    for (const [colorScheme, viewport] of [
      ["dark", NARROW],
      ["light", WIDE],
    ] as const) {
      await this.page.emulateMedia({ colorScheme });
      await this.page.setViewportSize(viewport);
      const { violations } = await new AxeBuilder({ page: this.page }).setLegacyMode().analyze();
      const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
      expect
        .soft(
          serious.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`)),
          name,
        )
        .toEqual([]);
      expect
        .soft(await this.page.evaluate("document.documentElement.scrollWidth"), name)
        .toBeLessThanOrEqual(viewport.width);
      const folder = process.env.TROIKA_SCREENSHOTS;
      if (folder) await this.page.screenshot({ path: join(folder, `${name}-${colorScheme}.png`), fullPage: true });
    }
    expect(this.pageErrors).toEqual([]);
  }

  private async scope(): Promise<Locator | Page> {
    return (await this.dialog.count()) > 0 ? this.dialog.last() : this.page;
  }
}
