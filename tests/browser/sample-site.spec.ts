import { AxeBuilder } from "@axe-core/playwright";
import { expect, type Page } from "@playwright/test";

import { test } from "./fixtures.js";
import { fetchFrom } from "./fleet.js";

test("the sample site loads through every node", async ({ cluster, tab }) => {
  expect(cluster.nodes).toHaveLength(3);
  for (const { url } of cluster.nodes) {
    const response = await tab.goto(url);
    expect(response?.headers()["cache-status"]).toMatch(/^troika; fwd=/);
    await expect(tab.getByRole("heading")).toHaveText("A majority of replicas agreed on this page");
    await expect(tab.getByRole("main")).toHaveCSS("max-width", "680px");
    await expect(tab.getByRole("img")).toHaveJSProperty("naturalWidth", 96);

    await tab.getByRole("link", { name: "try killing one" }).click();
    await expect(tab).toHaveTitle("Try Troika");
    await tab.goto(`${url}/try`);
    await expect(tab).toHaveURL(`${url}/try/`);
  }
});

test("a page stored from the browser is still served after the leader is killed", async ({ cluster, tab }) => {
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

async function signIn(tab: Page, name: string, password: string): Promise<void> {
  await tab.getByLabel("Name").fill(name);
  await tab.getByLabel("Password").fill(password);
  await tab.getByRole("button", { name: "Sign in" }).click();
}

async function post(tab: Page, text: string): Promise<void> {
  await tab.getByLabel("Your note").fill(text);
  await tab.getByRole("button", { name: "Post" }).click();
  await expect(tab.getByLabel("Your note")).toHaveValue("");
}

test("two browsers share the board through different nodes while the leader is killed", async ({
  cluster,
  openTab,
}) => {
  const headers = { Authorization: `Bearer ${cluster.token}` };
  const status = await fetchFrom(`${cluster.nodes[0]?.url ?? ""}/_troika/status`, { headers });
  const { leader: leaderId } = JSON.parse(String(status.body)) as { leader: number };
  const [leader, [one, other]] = [cluster.nodes[leaderId], cluster.nodes.filter(({ id }) => id !== leaderId)];
  if (!leader || !one || !other) throw new Error("the cluster has no leader with two followers");
  const [ann, bo] = [await openTab(), await openTab()];
  await Promise.all([ann.goto(one.url), bo.goto(other.url)]);
  await signIn(ann, "Änn", "her password");
  await post(ann, "<b>first</b>");
  await signIn(bo, "änn", "his password");
  await expect(bo.getByRole("alert")).toContainText("That name is taken");
  await signIn(bo, "Bo", "his password");
  await expect(bo.getByText("Signed in as Bo.")).toBeVisible();
  await expect(bo.getByText(`Node ${String(other.id)} answered. A fast read`)).toBeVisible();

  // The leader is killed while both requests are in flight.
  const sent = [ann, bo].map((tab) => tab.waitForRequest((request) => request.method() === "POST"));
  const killed = Promise.any(sent).then(() => process.kill(leader.pid, "SIGKILL"));
  await Promise.all([post(ann, "during"), post(bo, "during"), killed]);
  await post(bo, "after");
  await bo.getByRole("listitem").filter({ hasText: "first" }).getByRole("button", { name: "Cheers: 0" }).click();
  for (const tab of [ann, bo]) {
    await expect(tab.locator(".text")).toHaveText(["after", "during", "during", "<b>first</b>"]);
    await expect(tab.getByRole("button", { name: "Cheers: 1" })).toBeVisible();
    await expect(tab.getByRole("button", { name: "Delete" })).toHaveCount(2);
  }
  await expect(ann.getByText(`Node ${String(one.id)} answered. A fast read`)).toBeVisible();
  expect((await new AxeBuilder({ page: ann }).setLegacyMode().analyze()).violations).toEqual([]);
  const folder = process.env.TROIKA_SCREENSHOTS;
  if (folder) await ann.screenshot({ path: `${folder}/board.png` });

  await ann.getByRole("button", { name: "Delete" }).last().click();
  await expect(bo.locator(".text")).toHaveCount(3);
  await ann.goto(other.url);
  await expect(ann.getByText("Signed in as Änn.")).toBeVisible();
  await ann.getByRole("button", { name: "Sign out" }).click();
  await expect(ann.getByRole("button", { name: "Sign in" })).toBeVisible();
});
