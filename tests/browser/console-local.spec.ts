// The console without nginx: under `troika dev`, and from `troika console`.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { get, type IncomingMessage } from "node:http";
import { join } from "node:path";

import { expect } from "@playwright/test";

import { TROIKA } from "./environment.js";
import { test } from "./fixtures.js";
import { PASSPHRASE } from "./operator.js";

test("a new key works once it is added, within its rights, until its session expires", async ({
  scratch,
  cluster,
  operator,
}) => {
  const [first = "", second = ""] = cluster.nodes.map((node) => node.console);
  const { page } = operator;
  await page.clock.install();
  await page.goto(second);
  await operator.press("Create a key");
  await operator.fill({ Passphrase: PASSPHRASE, "Passphrase again": PASSPHRASE });
  await operator.save("Create", join(scratch, "viewer.pem"));
  const publicKey = await page.getByRole("status", { name: "Public key" }).textContent();
  await operator.signIn(first, join(scratch, "viewer.pem"));
  await operator.expectText("This key does not belong to an administrator of this cluster.");

  // As Notepad would save it.
  const pem = readFileSync(join(scratch, "administrator-key.pem"), "utf8").replaceAll("\n", "\r\n");
  writeFileSync(join(scratch, "saved.pem"), `\ufeff${pem}`, "utf16le");
  await operator.signIn(`${first}/keys/administrators`, join(scratch, "saved.pem"), "");
  await operator.press("Add an administrator");
  await operator.fill({ Name: "viewer", "Public key": publicKey ?? "" });
  await operator.tick("Read-only");
  await operator.confirm("Add");
  await operator.press("Sign out");
  await page.reload();
  await operator.expectText("Key file");

  await page.goto(`${second}/site`);
  await operator.fill({ Passphrase: PASSPHRASE });
  await operator.press("Sign in");
  await expect(operator.table("Pages")).toContainText("index.html");
  await operator.press("Roll back");
  await operator.expectText("Your key is read-only.");
  await page.clock.fastForward("31:00");
  await operator.expectText("Your session has expired.");
  expect(await page.evaluate("sessionStorage.length")).toBe(0);
});

test("troika console checks the evidence itself, survives a node failure, and serves no other site", async ({
  scratch,
  cluster,
  operator,
}) => {
  const serve = async (file: string, visit: (url: string) => Promise<void>): Promise<void> => {
    const local = spawn(TROIKA, ["console", "--cluster", file, "--port", "0"], {
      stdio: ["ignore", "pipe", "inherit"],
    });
    const ended = once(local, "exit");
    try {
      await visit(/http:\S+\//.exec(String(await once(local.stdout, "data")))?.[0] ?? "");
    } finally {
      local.kill("SIGTERM");
      await ended;
    }
  };
  const key = join(scratch, "administrator-key.pem");
  writeFileSync(join(scratch, "other.json"), JSON.stringify({ ...cluster, id: "00".repeat(32) }));
  await serve(join(scratch, "other.json"), async (url) => {
    await operator.signIn(url, key, "");
    await operator.expectText("It is a member of another cluster.");
  });

  await serve(join(scratch, "cluster.json"), async (url) => {
    await operator.signIn(`${url}attestation`, key, "");
    await operator.expectText("The evidence is checked on your own machine.");
    process.kill(-(cluster.nodes[0]?.pid ?? NaN), "SIGKILL");
    await operator.go("Overview");
    await operator.expectText("Serving, but cannot lose another node");
    await operator.page.reload();
    await operator.expectText("Node 0 does not answer.");

    for (const headers of [{ Host: "rebound.example" }, { "Sec-Fetch-Site": "cross-site" }]) {
      const [response] = (await once(get(`${url}api/node`, { headers }), "response")) as [IncomingMessage];
      expect(response.resume().statusCode).toBe(403);
    }
  });
});
