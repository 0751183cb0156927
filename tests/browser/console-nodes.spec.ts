// Restarting, reconfiguring and recovering a cluster from the console.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";

import { expect } from "@playwright/test";

import { signedInTest as test } from "./fixtures.js";
import { fetchFrom, type Fleet } from "./fleet.js";
import { HEALTHY, type Operator, PASSPHRASE } from "./operator.js";

/** The leader's id according to the nodes' metrics. Waits until the overview shows the same leader. */
async function leader(fleet: Fleet, operator: Operator): Promise<number> {
  await operator.go("Overview");
  await operator.expectText(HEALTHY);
  const claims = async (machine: number): Promise<boolean> =>
    String((await fetchFrom(fleet.url(machine, "console", "/metrics"))).body).includes("\ntroika_leader 1\n");
  let found = -1;
  await expect(async () => {
    found = (await Promise.all([0, 1, 2].map(claims))).indexOf(true);
    expect(
      await operator
        .table("Nodes")
        .getByRole("row")
        .nth(1 + found)
        .textContent(),
    ).toContain("Leader");
  }).toPass();
  return found;
}

test("a rolling restart and a rotation keep the data, and leadership is transferred by keyboard", async ({
  fleet,
  operator,
}) => {
  await fleet.putPage("/page", "kept");
  const { page } = operator;
  await operator.go("Nodes");
  await operator.press("Rolling restart");
  // Requests to the other nodes fail as the restart begins, but too late to disable the button.
  const restoredAt = Date.now() + 3000;
  await page.route("**/api/relay/**", async (route) => {
    if (Date.now() > restoredAt) return route.continue();
    await page.waitForTimeout(1500);
    return route.abort();
  });
  await operator.press("Restart");
  await operator.expectText("All nodes are up again.");
  await page.unrouteAll({ behavior: "ignoreErrors" });
  await operator.confirm("Done");
  await operator.go("Keys", "Rotation");
  await operator.press("Rotate");
  await operator.tick("Replace the owner's token");
  await operator.save("Rotate", fleet.path("token"));
  await operator.confirm("Done");
  const headers = { Authorization: `Bearer ${readFileSync(fleet.path("token"), "utf8").trim()}` };
  expect((await fetchFrom(fleet.url(1, "https", "/_troika/tokens"), { headers })).status).toBe(200);
  expect(String(await fleet.getPage(1, "/page"))).toBe("kept");

  const former = await leader(fleet, operator);
  await operator.go("View changes");
  await expect(operator.table("Views and epochs")).toContainText(
    /Term 1 began.*Admitted node 2.*Admitted node 1.*Admitted node 0/,
  );
  await page.getByRole("button", { name: "Transfer leadership" }).focus();
  await page.keyboard.press("Enter");
  await expect(operator.dialog.getByRole("button", { name: "Change the view" })).toBeFocused();
  await page.keyboard.press("Enter");
  await expect(operator.dialog).toBeHidden();
  await expect(page.getByRole("button", { name: "Transfer leadership" })).toBeFocused();
  await operator.expectText(`An administrator moved leadership away from node ${String(former)}.`);
  await expect(operator.table("Pillars").getByRole("row")).toHaveCount(1 + 3 * 2);
});

test("a killed leader shows as a view change, on another node's console while the first is dead", async ({
  fleet,
  operator,
}) => {
  const [plainKey, key] = [fleet.path("administrator-key.pem"), fleet.path("key.pem")];
  execFileSync("openssl", ["pkey", "-in", plainKey, "-aes256", "-passout", `pass:${PASSPHRASE}`, "-out", key]);
  while ((await leader(fleet, operator)) !== 0) {
    await operator.go("View changes");
    await operator.press("Transfer leadership");
    await operator.confirm("Change the view");
  }
  await fleet.kill(0);
  await operator.expectText("The node that serves this console is unreachable.");
  await operator.checkPage("overview-stale");

  await operator.signIn(fleet.url(1, "console"), key, "not the passphrase");
  await operator.expectText("That passphrase does not decrypt the key");
  await operator.checkPage("sign-in");
  await operator.signIn(fleet.url(1, "console"), key);
  await operator.expectText("Serving, but cannot lose another node");
  await operator.expectText("Node 0 does not answer.");
  await operator.go("View changes");
  const latest = operator.table("Views and epochs").getByRole("row").nth(1);
  await expect(latest).toContainText(/Node 1.*suspected node 0: (the link to it was down|it sent no messages).*\d m?s/);
  await operator.checkPage("views");
});

test("after the loss of two nodes it says what is wrong, starts without one, and replaces it", async ({
  fleet,
  operator,
}) => {
  await fleet.putPage("/page", "kept");
  await fleet.add(3);
  await operator.signIn(fleet.url(1, "console"), fleet.path("administrator-key.pem"), "");
  await operator.expectText(HEALTHY);
  await fleet.kill(0, 2);
  await operator.go("Overview");
  await operator.expectText("Not serving");
  await operator.expectText("2 of the 3 nodes are needed, but nodes 0 and 2 do not answer.");
  await operator.checkPage("overview-no-quorum");
  await operator.go("Site");
  await operator.expectText(/no quorum answered in time/i);
  await operator.checkPage("site-no-quorum");

  await fleet.start(2);
  await operator.go("Overview");
  await operator.expectText("the cluster waits for node 0.");
  await operator.page.getByRole("link", { name: "Cold start" }).click();
  await operator.checkPage("cold-start");
  await operator.press("Have the others agree on a state");
  await operator.tick("I accept the risk");
  await operator.checkPage("cold-start-confirm");
  await operator.press("Start from this state");
  await operator.expectText("The cluster has started.");
  expect(String(await fleet.getPage(2, "/page"))).toBe("kept");

  await operator.go("Members");
  await operator.press("Replace node 0");
  await operator.fill({ "Console address": fleet.address(3, "console"), "Claim code": fleet.code(3) });
  await operator.press("Claim");
  await operator.tick("I trust this node");
  await operator.checkPage("nodes-replace");
  await operator.confirm("Replace");
  await operator.go("Overview");
  await operator.expectText(HEALTHY);
  expect(String(await fleet.getPage(3, "/page"))).toBe("kept");
});

test("two nodes are added and removed", async ({ fleet, operator }) => {
  await fleet.putPage("/page", "kept");
  // A node cannot be removed through its own console.
  await operator.signIn(fleet.url(1, "console"), fleet.path("administrator-key.pem"), "");
  await Promise.all([3, 4].map((machine) => fleet.add(machine)));
  await operator.go("Nodes");
  await operator.press("Add nodes");
  await operator.fill({ "Console address 1": fleet.address(3, "console"), "Claim code 1": fleet.code(3) });
  await operator.fill({ "Console address 2": fleet.url(4, "console", "/"), "Claim code 2": fleet.code(4) });
  await operator.press("Claim");
  await operator.tick("I trust these nodes");
  await operator.confirm("Add");
  await operator.go("Overview");
  await operator.expectText("Serving, and can lose 2 nodes");

  await operator.go("Nodes");
  await operator.press("Remove nodes");
  for (const node of ["Node 0", "Node 3"]) await operator.tick(node);
  await operator.confirm("Remove");
  await operator.go("Overview");
  await operator.expectText(HEALTHY);
  expect(String(await fleet.getPage(4, "/page"))).toBe("kept");
});
