// The console's pages for tokens and the audit log.

import { readFileSync } from "node:fs";

import { expect } from "@playwright/test";

import { signedInTest as test } from "./fixtures.js";
import { fetchFrom } from "./fleet.js";

const MARKUP = "<img src=x onerror=alert(1)>";

test("a token for keys gives no access to pages, and the list shows its scope", async ({ fleet, operator }) => {
  await operator.go("Keys", "Tokens");
  await operator.press("Create a token");
  await operator.dialog.getByLabel("For", { exact: true }).selectOption("keys");
  await operator.dialog.getByLabel("Access").selectOption("write");
  await operator.fill({ Name: "database", "Key prefix": "db/" });
  await operator.press("Create");
  const token = await operator.dialog.getByRole("status", { name: "Token" }).textContent();
  await operator.confirm("Done");
  await expect(operator.table("Tokens").getByRole("row", { name: /database/ })).toContainText("Read and write db/");
  const write = { headers: { Authorization: `Bearer ${token ?? ""}` }, body: JSON.stringify({ key: btoa("db/a") }) };
  expect((await fetchFrom(fleet.url(1, "https", "/v3/kv/put"), { ...write, method: "POST" })).status).toBe(200);
  expect((await fetchFrom(fleet.url(1, "https", "/db/a"), { ...write, method: "PUT" })).status).toBe(403);
});

test("a certificate from the console signs in on etcd's port, and is renewed", async ({ fleet, operator }) => {
  const saveAndPut = async (): Promise<number> => {
    for (const name of ["client.pem", "client-key.pem"]) await operator.save(`Download ${name}`, fleet.path(name));
    await operator.confirm("Done");
    const files = { cert: readFileSync(fleet.path("client.pem")), key: readFileSync(fleet.path("client-key.pem")) };
    const put = { ...files, method: "POST", body: JSON.stringify({ key: btoa("a") }) };
    return (await fetchFrom(fleet.url(1, "etcd", "/v3/kv/put"), put)).status;
  };
  await operator.go("Keys", "Tokens");
  await operator.press("Create a token");
  await operator.dialog.getByLabel("For", { exact: true }).selectOption("keys");
  await operator.dialog.getByLabel("Access").selectOption("write");
  await operator.dialog.getByLabel("Clients sign in with").selectOption("issue");
  await operator.fill({ Name: "patroni" });
  await operator.press("Create");
  expect(await saveAndPut()).toBe(200);
  await expect(operator.table("Tokens").getByRole("row", { name: /patroni/ })).toContainText("Certificate, until");
  await operator.press("Renew patroni");
  await operator.press("Renew");
  expect(await saveAndPut()).toBe(200);
});

test("a token writes until it is revoked, and the audit log has both", async ({ fleet, operator }) => {
  await operator.go("Keys", "Tokens");
  await operator.press("Create a token");
  await operator.fill({ Name: `a${MARKUP}` });
  await operator.dialog.getByLabel("Access").selectOption("write");
  await operator.checkPage("keys-new-token");
  await operator.press("Create");
  const token = await operator.dialog.getByRole("status", { name: "Token" }).textContent();
  await operator.confirm("Done");
  await operator.checkPage("keys-tokens");
  const put = { method: "PUT", headers: { Authorization: `Bearer ${token ?? ""}` }, body: "kept" };
  expect((await fetchFrom(fleet.url(1, "https", "/page"), put)).status).toBe(201);
  await operator.press(`Revoke a${MARKUP}`);
  await operator.confirm("Revoke");
  expect((await fetchFrom(fleet.url(1, "https", "/page"), put)).status).toBe(401);
  await operator.go("Audit log");
  await expect(operator.table("Audit log").getByRole("row").filter({ hasText: MARKUP })).toHaveText([
    /revoked/,
    /ordered a token/,
  ]);
  await operator.checkPage("keys-audit");
});
