// The console of an `sgx` cluster, whose quotes and collateral are mocked.

import { expect } from "@playwright/test";

import { test } from "./fixtures.js";

const [TRUSTED, REPLICA, OTHER] = ["a1".repeat(32), "a2".repeat(32), "b7".repeat(32)];

test.use({ isMockSgx: true });

test("a policy's preview names the node that it locks out, and that node is then refused", async ({
  fleet,
  operator,
}) => {
  const { page } = operator;
  await Promise.all([fleet.add(0), fleet.add(1), fleet.add(2, OTHER)]);
  await page.goto(fleet.url(0, "console"));
  await operator.claimFirst(fleet);
  for (const machine of [1, 2]) await operator.addNode(fleet, machine);
  await expect(page.getByText("Attested", { exact: true })).toHaveCount(3);
  await operator.formCluster();
  await operator.abandonSetup();
  await page.goto(fleet.url(0, "console", "/attestation"));

  const third = page.getByRole("region", { name: "Node 2" });
  await expect(third).toContainText(
    new RegExp(`Attested.*UpToDate.*Collateral expires.*trusted${OTHER}(51){32}.*replica${REPLICA}`),
  );
  await expect(page.getByText("No hardware attestation.")).toHaveCount(0);
  await operator.press("Change the policy");
  await operator.fill({ Measurements: `${TRUSTED}\n${REPLICA.toUpperCase()}` });
  await operator.checkPage("policy");
  await operator.press("Preview");
  await expect(operator.table("Preview").getByRole("row")).toHaveText([
    /Node/,
    /Admitted/,
    /Admitted/,
    /Locked out.*b7b7/,
  ]);
  await operator.checkPage("policy-preview");
  await operator.confirm("Set the policy");
  await expect(third).toContainText("It will not be admitted when it next starts.");

  await fleet.kill(2);
  await fleet.start(2);
  await expect(third).toContainText(/Refused by nodes 0 and 1: .*b7b7/);
  await operator.checkPage("attestation-refused");
  await operator.go("Overview");
  await operator.expectText("Serving, but cannot lose another node");
  await operator.expectText(/Node 2 is refused: .*b7b7/);
  await operator.expectText("There are no recovery shares.");

  await operator.go("Attestation");
  await operator.press("Change the policy");
  await operator.fill({ Measurements: "" });
  await operator.press("Preview");
  await operator.confirm("Set the policy");
  await operator.go("Overview");
  await operator.expectText("Serving, and can lose 1 node");
});
