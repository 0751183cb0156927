import { expect } from "@playwright/test";

import { test } from "./fixtures.js";

test("the sample site loads through every node", async ({ cluster, tab }) => {
  expect(cluster.nodes).toHaveLength(3);
  for (const { url } of cluster.nodes) {
    const response = await tab.goto(url);
    expect(response?.headers()["cache-status"]).toMatch(/^troika; fwd=/);
    await expect(tab.getByRole("heading")).toHaveText("This page won a vote");
    await expect(tab.getByRole("main")).toHaveCSS("max-width", "680px");
    await expect(tab.getByRole("img")).toHaveJSProperty("naturalWidth", 96);

    await tab.getByRole("link", { name: "Try it" }).click();
    await expect(tab).toHaveTitle("Try Troika");
    await tab.goto(`${url}/try`);
    await expect(tab).toHaveURL(`${url}/try/`);
  }
});

test("a page stored from the browser outlives the leader", async ({ cluster, tab }) => {
  const [leader, ...followers] = cluster.nodes;
  if (leader === undefined) throw new Error("the cluster has no nodes");
  await tab.goto(leader.url);
  const status = await tab.evaluate(async (token) => {
    const body = new Blob(["<h1>Grüße</h1>"]);
    const headers = { Authorization: `Bearer ${token}` };
    return (await fetch("/grüße.html", { method: "PUT", headers, body })).status;
  }, cluster.token);
  expect(status).toBe(201);

  process.kill(leader.pid, "SIGKILL");
  for (const { url } of followers) {
    await tab.goto(`${url}/grüße.html`);
    await expect(tab.getByRole("heading")).toHaveText("Grüße");
  }
});
