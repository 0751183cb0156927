// The console's pages that show the cache, the traffic and the attestation mode.

import { randomBytes } from "node:crypto";

import { expect } from "@playwright/test";

import { signedInTest as test } from "./fixtures.js";
import { fetchFrom } from "./fleet.js";

test("a lower threshold under load makes the nodes order all reads, and a higher one ends that", async ({
  fleet,
  operator,
}) => {
  await fleet.putPage("/page", "kept");
  const load = new AbortController();
  // One read in three is of a path that was never read before.
  const read = async (machine: number): Promise<void> => {
    for (let count = 0; !load.signal.aborted; count++) {
      await fleet.getPage(machine, count % 3 === 0 ? `/drafts/${randomBytes(4).toString("hex")}` : "/page");
      await new Promise((resolve) => setTimeout(resolve, 10));
    }
  };
  const readers = [0, 0, 1, 1, 2, 2].map(read);
  const setThreshold = async (percent: string, reading: string): Promise<void> => {
    await operator.fill({ "Threshold, %": percent, "Window, ms": "3000" });
    await operator.press("Apply");
    await expect(operator.table("Caches").getByText(reading)).toHaveCount(3);
    await expect(operator.table("Switches").getByRole("row").nth(1)).toContainText(reading);
  };
  try {
    await operator.go("Cache");
    await expect(operator.table("Caches").getByText("Fast reads")).toHaveCount(3);
    await operator.expectText(/The cache stops saving time at about \d+%/);
    await expect(operator.table("Paths that miss most")).toContainText("/drafts/");
    await setThreshold("10", "Ordering all reads");
    const response = await fetchFrom(fleet.url(2, "https", "/page"));
    expect(response.headers["cache-status"]).toBe("troika; fwd=bypass");
    await setThreshold("80", "Fast reads");
    await operator.checkPage("cache");
    await operator.go("Overview");
    await expect(operator.page.getByText("Requests per second").first().locator("+ dd")).toHaveText(/^[1-9]/);
    await expect(operator.table("Clients").getByRole("row").nth(1)).toContainText(/[KM]iB of 192 MiB/);
    await expect(operator.page.getByText("Quota", { exact: true }).locator("+ dd")).toHaveText(/^[\d,.]+ [MGT]iB$/);
    await expect(operator.table("Disks").getByRole("row").nth(1)).toContainText(/\d [MGT]iB/);
    await operator.checkPage("overview");
  } finally {
    load.abort();
    await Promise.all(readers);
  }
});

test("every page says that nothing is attested", async ({ fleet, operator }) => {
  const pages = {
    attestation: ["Attestation"],
    "keys-administrators": ["Keys", "Administrators"],
    "keys-rotation": ["Keys", "Rotation"],
    nodes: ["Nodes"],
    updates: ["Nodes", "Updates"],
    logs: ["Nodes", "Logs"],
  };
  for (const [name, links] of Object.entries(pages)) {
    await operator.go(...links);
    await operator.checkPage(name);
  }
  await operator.page.getByRole("combobox", { name: "Node" }).selectOption("2");
  await operator.expectText(`peer=${fleet.address(2, "peer")}`);
  for (const title of ["Overview", "Attestation", "View changes", "Cache", "Keys", "Nodes", "Site"]) {
    await operator.go(title);
    await expect(operator.page.getByRole("heading", { level: 1 })).toHaveText(title);
    await operator.expectText("No hardware attestation.");
    await expect(operator.page.getByText("Attested", { exact: true })).toHaveCount(0);
  }
});
