// The console's page for transactions.

import { join } from "node:path";

import { expect } from "@playwright/test";

import { test } from "./fixtures.js";
import { fetchFrom } from "./fleet.js";

const MARKUP = '<img src=x onerror="alert(1)">';

test("an operator sees who blocks whom, and aborts the holder", async ({ scratch, cluster, operator }) => {
  const [node] = cluster.nodes;
  const post = async (route: string, body: object = {}): Promise<Record<string, unknown>> => {
    const headers = { Authorization: `Bearer ${cluster.token}` };
    const request = { method: "POST", headers, body: JSON.stringify(body) };
    const answer = await fetchFrom(`${node?.url ?? ""}/_troika/txn${route}`, request);
    return JSON.parse(String(answer.body)) as Record<string, unknown>;
  };
  const begin = async (): Promise<string> => String((await post("", { mode: "pessimistic", idle_seconds: 300 })).id);

  await operator.signIn(`${node?.console ?? ""}/transactions`, join(scratch, "administrator-key.pem"), "");
  await operator.expectText("No transaction is open.");
  const [holder, waiter] = [await begin(), await begin()];
  await post(`/${holder}/put`, { key: MARKUP, value: "never" });
  const waiting = post(`/${waiter}/get`, { key: MARKUP });
  const rows = operator.table("Open transactions").getByRole("row");
  await expect(rows.nth(2)).toContainText(`Blocked by ${holder.slice(0, 16)} at ${MARKUP}`);
  await operator.checkPage("transactions");

  await operator.press(`Abort ${holder.slice(0, 16)}`);
  await operator.confirm("Abort");
  expect(await waiting).toEqual({ value: null });
  expect(await post(`/${holder}/commit`)).toMatchObject({ state: "aborted", reason: "evicted", retry: false });
  await operator.expectText("1 open transaction");
  await operator.go("Keys", "Audit log");
  await operator.expectText(`ordered the transaction ${holder} aborted`);
});
