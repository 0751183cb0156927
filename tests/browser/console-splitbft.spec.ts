// SplitBFT in compartments, with mock SGX quotes.

import { expect } from "@playwright/test";

import { test } from "./fixtures.js";

test.use({ isMockSgx: true });

test("setup forms a SplitBFT cluster, which shows its compartments, and grows and shrinks by one node", async ({
  fleet,
  operator,
}) => {
  const { page } = operator;
  await Promise.all([0, 1, 2, 3, 4].map((machine) => fleet.add(machine)));
  await page.goto(fleet.url(0, "console"));
  await operator.claimFirst(fleet);
  await page.getByLabel("Protocol").selectOption("SplitBFT");
  for (const machine of [1, 2]) await operator.addNode(fleet, machine);
  await page.reload();
  await operator.expectText("A SplitBFT cluster has 4 to 7 nodes, not 3.");
  await operator.addNode(fleet, 3);
  await operator.checkPage("setup-splitbft");
  await operator.formCluster();
  await operator.abandonSetup();
  await page.goto(fleet.url(0, "console", "/attestation"));
  await expect(page.getByRole("region", { name: "Node 3" })).toContainText(
    /Attested.*trusted(a1){32}.*replica(a2){32}.*preparation(a3){32}.*confirmation(a4){32}/,
  );
  await operator.go("Overview");
  await operator.expectText("4 of 4 nodes are up; 3 are needed.");

  await operator.go("Nodes");
  await operator.press("Add nodes");
  await operator.fill({ "Console address": fleet.address(4, "console"), "Claim code": fleet.code(4) });
  await operator.press("Claim");
  await operator.tick("I trust this node");
  await operator.confirm("Add");
  await operator.go("Overview");
  await operator.expectText("5 of 5 nodes are up; 4 are needed.");

  await operator.go("Nodes");
  await operator.press("Remove nodes");
  await operator.tick("Node 2");
  await operator.confirm("Remove");
  await operator.go("Overview");
  await operator.expectText("4 of 4 nodes are up; 3 are needed.");
});
