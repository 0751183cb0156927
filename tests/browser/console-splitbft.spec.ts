// The console counts nodes as the cluster's protocol does.

import { join } from "node:path";

import { expect } from "@playwright/test";

import { test } from "./fixtures.js";
import { Fleet } from "./fleet.js";
import { Operator } from "./operator.js";

test.use({ protocol: "splitbft" });

test("a SplitBFT cluster shows its own quorum, and grows and shrinks by one node", async ({ scratch, cluster }) => {
  const [operator, fleet] = [await Operator.arrive(), new Fleet()];
  try {
    await fleet.add(0);
    await operator.signIn(cluster.nodes[0]?.console ?? "", join(scratch, "administrator-key.pem"), "");
    await operator.sees("4 of 4 nodes vote, and it takes 3.");

    await operator.go("Nodes");
    await operator.press("Add nodes");
    await operator.fill({ "Console address": fleet.address(0, "console"), "Claim code": fleet.code(0) });
    await operator.press("Claim");
    await operator.tick("I trust this node");
    await operator.confirm("Add");
    await operator.go("Overview");
    await operator.sees("5 of 5 nodes vote, and it takes 4.");

    await operator.go("Nodes");
    await operator.press("Remove nodes");
    await operator.tick("Node 2");
    await operator.confirm("Remove");
    await operator.go("Overview");
    await operator.sees("4 of 4 nodes vote, and it takes 3.");
    expect(operator.complaints).toEqual([]);
  } finally {
    await operator.leave();
    await fleet.end();
  }
});
