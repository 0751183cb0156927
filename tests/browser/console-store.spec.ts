// The console's page for the keys that etcd's clients use.

import { join } from "node:path";

import { expect } from "@playwright/test";

import { test } from "./fixtures.js";
import { fetchFrom } from "./fleet.js";

const MARKUP = '<img src=x onerror="alert(1)">';

test("keys are browsed, added, edited and deleted, and no client's write is overwritten", async ({
  scratch,
  cluster,
  operator,
}) => {
  const [node] = cluster.nodes;
  const base64 = (text: string | Buffer): string => Buffer.from(text).toString("base64");
  const call = async (route: string, key: string, value: string | Buffer = ""): Promise<string> => {
    const body = JSON.stringify({ key: base64(key), value: base64(value) });
    const request = { method: "POST", headers: { Authorization: cluster.token }, body };
    const answer = await fetchFrom(`${node?.url ?? ""}/v3/kv/${route}`, request);
    expect(answer.status).toBe(200);
    return String(answer.body);
  };
  for (let number = 10; number < 70; number++) await call("put", `many/${String(number)}`);
  await call("put", MARKUP, Buffer.from([0xff, 0x41]));

  await operator.signIn(`${node?.console ?? ""}/store`, join(scratch, "administrator-key.pem"), "");
  const table = operator.table("Stored keys");
  await expect(table.getByRole("row").nth(1)).toContainText(`${MARKUP}\\xffA`);
  await operator.checkPage("store");
  await operator.page.getByRole("link", { name: "Next page" }).click();
  await operator.expectText("11 keys from here");

  await operator.page.getByLabel("Prefix").pressSequentially("größe/");
  await operator.expectText("There is no key here.");
  await operator.press("Add a key");
  await operator.fill({ Key: "größe/a", Value: " one\ntwo " });
  await operator.confirm("Add");
  expect(await call("range", "größe/a")).toContain(base64(" one\ntwo "));

  await operator.press("Edit größe/a");
  await expect(operator.dialog.getByLabel("Value")).toHaveValue(" one\ntwo ");
  await call("put", "größe/a", "a client's");
  await operator.press("Save");
  await operator.expectText("That key has been written meanwhile");
  await operator.confirm("Cancel");
  await operator.press("Edit größe/a");
  await expect(operator.dialog.getByLabel("Value")).toHaveValue("a client's");
  await operator.fill({ Value: "the operator's" });
  await operator.confirm("Save");
  await expect(table).toContainText("the operator's");

  await operator.press("Delete größe/a");
  await operator.confirm("Delete");
  await operator.expectText("There is no key here.");
  await operator.press("History");
  await operator.fill({ "Seconds of history": "1" });
  await operator.confirm("Save");
  await expect(operator.page.getByText("Compacted to").locator("..")).toContainText("66");
  await operator.go("Keys", "Audit log");
  await operator.expectText('ordered the key "größe/a" deleted');
});
