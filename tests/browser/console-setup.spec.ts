// Loading the console through nginx, and setting up a cluster from blank nodes.

import { execFileSync } from "node:child_process";

import { expect } from "@playwright/test";

import { test } from "./fixtures.js";
import { fetchFrom } from "./fleet.js";
import { HEALTHY, PASSPHRASE } from "./operator.js";

test("the first load is under 300 KiB, and as strict through nginx as without", async ({ fleet, operator }) => {
  await Promise.all([0, 1].map((machine) => fleet.add(machine)));
  const { page } = operator;
  const response = await page.goto(fleet.url(0, "console"));
  await operator.expectText("Create the administrator's key");
  const transferred = await page.evaluate<number[]>(
    "performance.getEntries().flatMap((one) => one.transferSize ?? [])",
  );
  const bytes = transferred.reduce((total, one) => total + one);
  expect(bytes).toBeGreaterThan(50 * 1024);
  expect(bytes).toBeLessThan(300 * 1024);

  const policy = response?.headers()["content-security-policy"];
  expect(policy).toMatch(/^default-src 'none'; script-src 'self';/);
  expect(policy).not.toContain("unsafe");
  expect((await fetchFrom(fleet.url(0, "agent"))).headers["content-security-policy"]).toBe(policy);
  expect((await fetchFrom(fleet.url(0, "console", `/api/relay/${fleet.address(1, "console")}/api/node`))).status).toBe(
    401,
  );
});

test("blank nodes become a cluster that serves its site, and a reload resumes each step", async ({
  fleet,
  operator,
}) => {
  const { page } = operator;
  await Promise.all([0, 1, 2].map((machine) => fleet.add(machine)));
  await page.goto(fleet.url(0, "console"));
  await operator.checkPage("setup-key");
  await operator.claimFirst(fleet);
  await operator.press("Add a node");
  await operator.fill({ "Console address": fleet.address(1, "console"), "Claim code": fleet.code(2) });
  await operator.press("Claim");
  await operator.expectText("That is not this node's claim code.");
  await page.keyboard.press("Escape");
  await expect(operator.dialog).toBeHidden();
  await operator.addNode(fleet, 1);
  await page.reload();
  await operator.expectText("A cluster has 3, 5 or 7 nodes, not 2.");
  await operator.addNode(fleet, 2);
  await operator.checkPage("setup-nodes");
  await operator.fill({ "Your name": "operator" });
  await operator.tick("I trust these nodes");
  await operator.press("Form the cluster");

  await expect(operator.table("Administrators").getByRole("row")).toHaveText([/Name/, /operator \(you\)/]);
  await page.reload();
  await operator.tick("These are all the keys");
  await operator.checkPage("setup-administrators");
  await operator.press("Confirm");
  await operator.press("Make the shares");
  await operator.tick("I have saved every share");
  await operator.press("Use these shares");
  await operator.expectText("First download shares 1, 2 and 3.");
  await operator.checkPage("setup-recovery");
  for (const number of ["1", "2", "3"]) await operator.save(`Download share ${number}`, fleet.path(`share-${number}`));
  await operator.press("Use these shares");
  await operator.expectText("Every node presents this certificate to clients.");
  await page.reload();
  await operator.press("Finish with self-signed certificates");
  await operator.save("Download cluster.json", fleet.path("cluster.json"));
  await operator.checkPage("setup-done");

  const [site] = await Promise.all([
    page.waitForEvent("popup"),
    page.getByRole("link", { name: fleet.url(2, "https") }).click(),
  ]);
  await expect(site.getByRole("heading")).toHaveText("Troika is serving");
  await site.close();
  await operator.press("Open the console");
  await operator.expectText(HEALTHY);
});

test("the command line works with the console's key, file, shares and backup", async ({ fleet, operator }) => {
  await Promise.all([0, 1, 2].map((machine) => fleet.add(machine)));
  await operator.page.goto(fleet.url(0, "console"));
  await operator.claimFirst(fleet);
  for (const machine of [1, 2]) await operator.addNode(fleet, machine);
  await operator.formCluster();
  await operator.finishSetup(fleet);
  await operator.press("Open the console");

  execFileSync("openssl", [
    "pkey",
    "-in",
    fleet.path("key.pem"),
    "-passin",
    `pass:${PASSPHRASE}`,
    "-out",
    fleet.path("administrator-key.pem"),
  ]);
  expect(fleet.troika("audit")).toContain("made new recovery shares, 2 of 3");
  expect(fleet.troika("token", "create", "of-the-owner")).toMatch(/[0-9a-f]{64}/);

  await operator.go("Keys", "Backup");
  await operator.checkPage("keys-backup");
  await operator.press("Take a backup");
  await operator.save("Download", fleet.path("backup"));
  await operator.confirm("Done");
  const shares = ["--share", fleet.path("share-1"), "--share", fleet.path("share-3")];
  expect(fleet.troika("backup", "verify", fleet.path("backup"), ...shares)).toMatch(/entries decrypt/);

  // Simulates a host that returns an earlier backup.
  await operator.page.route("**/api/backups/*", (route) => route.fulfill({ path: fleet.path("backup") }), { times: 1 });
  await operator.press("Take a backup");
  await operator.press("Download");
  await operator.expectText("The node's agent sent a different backup");
  await operator.confirm("Cancel");
});
