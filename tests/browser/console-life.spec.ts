// One cluster's life in the console, through nginx. Each test goes on from the one before.

import { execFileSync } from "node:child_process";
import { randomBytes, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { connect } from "node:tls";

import { expect, test } from "@playwright/test";

import { TROIKA } from "./fixtures.js";
import { fetchFrom, Fleet, selfSigned } from "./fleet.js";
import { Operator, PASSPHRASE } from "./operator.js";

const MARKUP = "<img src=x onerror=alert(1)>";
const HEALTHY = "Serving, and can lose 1 node";

let fleet: Fleet;
let operator: Operator;

test.describe.configure({ mode: "serial" });

test.beforeAll(async () => {
  fleet = new Fleet();
  operator = await Operator.launch();
  await Promise.all([0, 1, 2, 3].map((machine) => fleet.add(machine)));
});

test.afterAll(async () => {
  await operator.close();
  await fleet.end();
});

function troika(...args: string[]): string {
  return execFileSync(TROIKA, ["--cluster", fleet.path("cluster.json"), ...args], { encoding: "utf8" });
}

async function pageAt(machine: number, path: string): Promise<Buffer> {
  return (await fetchFrom(fleet.url(machine, "https", path))).body;
}

/** The leader's id according to the nodes' metrics. Waits until the overview shows the same leader. */
async function leader(): Promise<number> {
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

test("the first load is under 300 KiB, and as strict through nginx as without", async () => {
  const { page } = operator;
  const response = await page.goto(fleet.url(0, "console"));
  await operator.expectText("Create the administrator's key");
  const transferred = await page.evaluate<number[]>(
    "performance.getEntries().flatMap((one) => one.transferSize ?? [])",
  );
  const bytes = transferred.reduce((total, one) => total + one);
  expect(bytes).toBeGreaterThan(50 * 1024);
  expect(bytes).toBeLessThan(300 * 1024);

  const policy = response?.headers()["content-security-policy"];
  expect(policy).toMatch(/^default-src 'none'; script-src 'self';/);
  expect(policy).not.toContain("unsafe");
  expect((await fetchFrom(fleet.url(0, "agent"))).headers["content-security-policy"]).toBe(policy);
  expect((await fetchFrom(fleet.url(0, "console", `/api/relay/${fleet.address(1, "console")}/api/node`))).status).toBe(
    401,
  );
});

test("blank nodes become a cluster that serves its site, and a reload resumes each step", async () => {
  const { page } = operator;
  await operator.checkPage("setup-key");
  await operator.claimFirst(fleet);
  await operator.press("Add a node");
  await operator.fill({ "Console address": fleet.address(1, "console"), "Claim code": fleet.code(2) });
  await operator.press("Claim");
  await operator.expectText("That is not this node's claim code.");
  await page.keyboard.press("Escape");
  await expect(operator.dialog).toBeHidden();
  await operator.addNode(fleet, 1);
  await page.reload();
  await operator.expectText("A cluster has 3, 5 or 7 nodes, not 2.");
  await operator.addNode(fleet, 2);
  await operator.checkPage("setup-nodes");
  await operator.fill({ "Your name": "operator" });
  await operator.tick("I trust these nodes");
  await operator.press("Form the cluster");

  await expect(operator.table("Administrators").getByRole("row")).toHaveText([/Name/, /operator \(you\)/]);
  await page.reload();
  await operator.tick("These are all the keys");
  await operator.checkPage("setup-administrators");
  await operator.press("Confirm");
  await operator.press("Make the shares");
  await operator.tick("I have saved every share");
  await operator.press("Use these shares");
  await operator.expectText("First download shares 1, 2 and 3.");
  await operator.checkPage("setup-recovery");
  for (const number of ["1", "2", "3"]) await operator.save(`Download share ${number}`, fleet.path(`share-${number}`));
  await operator.press("Use these shares");
  await operator.expectText("Every node presents this certificate to clients.");
  await page.reload();
  await operator.press("Finish with self-signed certificates");
  await operator.save("Download cluster.json", fleet.path("cluster.json"));
  await operator.checkPage("setup-done");

  const [site] = await Promise.all([
    page.waitForEvent("popup"),
    page.getByRole("link", { name: fleet.url(2, "https") }).click(),
  ]);
  await expect(site.getByRole("heading")).toHaveText("Troika is serving");
  await site.close();
  await operator.press("Open the console");
  await operator.expectText(HEALTHY);
});

test("the command line works with the console's key, file, shares and backup", async () => {
  execFileSync("openssl", [
    "pkey",
    "-in",
    fleet.path("key.pem"),
    "-passin",
    `pass:${PASSPHRASE}`,
    "-out",
    fleet.path("administrator-key.pem"),
  ]);
  expect(troika("audit")).toContain("made new recovery shares, 2 of 3");
  expect(troika("token", "create", "of-the-owner")).toMatch(/[0-9a-f]{64}/);

  await operator.go("Keys", "Backup");
  await operator.checkPage("keys-backup");
  await operator.press("Take a backup");
  await operator.save("Download", fleet.path("backup"));
  await operator.confirm("Done");
  const shares = ["--share", fleet.path("share-1"), "--share", fleet.path("share-3")];
  expect(troika("backup", "verify", fleet.path("backup"), ...shares)).toMatch(/entries decrypt/);

  // Simulates a host that returns an earlier backup.
  await operator.page.route("**/api/backups/*", (route) => route.fulfill({ path: fleet.path("backup") }), { times: 1 });
  await operator.press("Take a backup");
  await operator.press("Download");
  await operator.expectText("The node's agent sent a different backup");
  await operator.confirm("Cancel");
});

test("a folder is deployed, browsed as text, and rolled back", async () => {
  const { page } = operator;
  const large = randomBytes(5 * 512 * 1024);
  const files = {
    "index.html": "<h1>Second</h1>",
    "empty.txt": "",
    "media/large.bin": large,
    [`media/${MARKUP} é#?.txt`]: "named oddly",
    ".env": "secret",
    "troika.toml": Buffer.from('\ufeffnot_found = "/index.html"\r\n', "utf16le"),
  };
  for (const [name, contents] of Object.entries(files)) {
    mkdirSync(dirname(fleet.path("site", name)), { recursive: true });
    writeFileSync(fleet.path("site", name), contents);
  }
  await operator.go("Site");
  const zone = await page.getByText("Drop a folder here").boundingBox();
  const drag = {
    x: (zone?.x ?? 0) + 5,
    y: (zone?.y ?? 0) + 5,
    data: { items: [], files: [fleet.path("site")], dragOperationsMask: 1 },
  };
  const devtools = await page.context().newCDPSession(page);
  for (const type of ["dragEnter", "dragOver", "drop"] as const)
    await devtools.send("Input.dispatchDragEvent", { type, ...drag });
  await operator.expectText("4 pages of 2.5 MiB replace all of the site");
  // Records every progress text, because polling could miss one.
  await page.evaluate(`window.progress = []; void new MutationObserver(() => {
    progress.push(document.querySelector("[role=progressbar]")?.textContent);
  }).observe(document.body, { subtree: true, childList: true, characterData: true })`);
  await operator.press("Deploy");
  await operator.expectText("4 uploaded, 0 unchanged");
  expect(await page.evaluate("progress.join()")).toContain("Uploading: 2 MiB of 2.5 MiB");
  await operator.confirm("Done");
  expect((await pageAt(1, "/media/large.bin")).equals(large)).toBe(true);
  expect(String(await pageAt(2, "/.env"))).toBe(files["index.html"]);

  await operator.table("Pages").getByRole("link", { name: "media/" }).click();
  const odd = await page.getByRole("link", { name: MARKUP }).getAttribute("href");
  expect(String((await fetchFrom(odd ?? "")).body)).toBe("named oddly");
  await operator.checkPage("site");

  writeFileSync(fleet.path("site", "index.html"), "<h1>Third</h1>");
  await page.locator("input[type=file]").setInputFiles(fleet.path("site"));
  await operator.press("Deploy");
  await operator.expectText("1 uploaded, 3 unchanged");
  await operator.confirm("Done");
  expect(String(await pageAt(0, "/"))).toBe("<h1>Third</h1>");
  await operator.press("Roll back");
  await operator.confirm("Roll back");
  expect(String(await pageAt(0, "/"))).toBe("<h1>Second</h1>");
});

test("a deployment makes a private folder public only after confirmation, and a bad rule is shown with its line", async () => {
  const { page } = operator;
  const choose = async (rules: string): Promise<void> => {
    writeFileSync(fleet.path("site", "troika.toml"), rules);
    await page.locator("input[type=file]").setInputFiles(fleet.path("site"));
  };
  const status = async (): Promise<number> => (await fetchFrom(fleet.url(1, "https", "/media/large.bin"))).status;
  await choose('private = ["/media/"]');
  await operator.press("Deploy");
  await operator.confirm("Done");
  expect(await status()).toBe(401);

  await choose('private = [\n  "/media/",\n  "/Staff/",\n]');
  await operator.press("Deploy");
  await operator.expectText('troika.toml, line 3: "/Staff/" matches no page or folder');
  await operator.confirm("Cancel");

  await choose('not_found = "/index.html"');
  const box = operator.dialog.getByLabel("Make /media/ public");
  await operator.press("Deploy");
  await expect(box).toBeFocused();
  await operator.checkPage("site-make-public");
  expect(await status()).toBe(401);
  await box.check();
  await operator.press("Deploy");
  await operator.confirm("Done");
  expect(await status()).toBe(200);
});

test("a token for keys gives no access to pages, and the list shows its scope", async () => {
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

test("a token writes until it is revoked, and the audit log has both", async () => {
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

test("a lower threshold under load makes the nodes order all reads, and a higher one ends that", async () => {
  const load = new AbortController();
  // One read in three is of a path that was never read before.
  const read = async (machine: number): Promise<void> => {
    for (let count = 0; !load.signal.aborted; count++) {
      await pageAt(machine, count % 3 === 0 ? `/drafts/${randomBytes(4).toString("hex")}` : "/page");
      await new Promise((resolve) => setTimeout(resolve, 10));
    }
  };
  const readers = [0, 0, 1, 1, 2, 2].map(read);
  const setThreshold = async (percent: string, reading: string): Promise<void> => {
    await operator.fill({ "Threshold, %": percent, "Window, ms": "3000" });
    await operator.press("Apply");
    await expect(operator.table("Caches").getByText(reading)).toHaveCount(3);
    await expect(operator.table("Switches").getByRole("row").nth(1)).toContainText(reading);
  };
  try {
    await operator.go("Cache");
    await expect(operator.table("Caches").getByText("Fast reads")).toHaveCount(3);
    await operator.expectText(/The cache stops saving time at about \d+%/);
    await expect(operator.table("Paths that miss most")).toContainText("/drafts/");
    await setThreshold("10", "Ordering all reads");
    const response = await fetchFrom(fleet.url(2, "https", "/page"));
    expect(response.headers["cache-status"]).toBe("troika; fwd=bypass");
    await setThreshold("80", "Fast reads");
    await operator.checkPage("cache");
    await operator.go("Overview");
    await expect(operator.page.getByText("Requests per second").first().locator("+ dd")).toHaveText(/^[1-9]/);
    await expect(operator.table("Clients").getByRole("row").nth(1)).toContainText(/[KM]iB of 192 MiB/);
    await operator.checkPage("overview");
  } finally {
    load.abort();
    await Promise.all(readers);
  }
});

test("an imported certificate is served by every node", async () => {
  selfSigned(fleet.path("imported"), "www.example");
  const [certificate, key] = [fleet.path("imported.pem"), fleet.path("imported-key.pem")];
  execFileSync("openssl", [
    "pkcs12",
    "-export",
    "-in",
    certificate,
    "-inkey",
    key,
    "-passout",
    "pass:open",
    "-out",
    fleet.path("imported.p12"),
  ]);
  await operator.go("Keys");
  await operator.press("Import");
  await operator.dialog.getByLabel("Certificate", { exact: true }).setInputFiles(fleet.path("imported.p12"));
  await operator.press("Import");
  await operator.expectText("it is encrypted, and needs its password");
  await operator.fill({ Password: "open" });
  await operator.confirm("Import");
  await operator.expectText("www.example");
  await operator.checkPage("keys-certificate");

  const served = async (machine: number): Promise<string> => {
    const socket = connect({
      port: Number(new URL(fleet.url(machine, "https")).port),
      host: "127.0.0.1",
      rejectUnauthorized: false,
    });
    await once(socket, "secureConnect");
    const { fingerprint256 } = socket.getPeerCertificate();
    socket.destroy();
    return fingerprint256;
  };
  const expected = new X509Certificate(readFileSync(certificate)).fingerprint256;
  await expect.poll(() => Promise.all([0, 1, 2].map(served))).toEqual([expected, expected, expected]);

  await operator.press("Make a request");
  await operator.fill({ Names: "a.example, b.example" });
  await operator.save("Create", fleet.path("request.csr"));
  await operator.confirm("Done");
  expect(String(execFileSync("openssl", ["req", "-in", fleet.path("request.csr"), "-text"]))).toContain(
    "DNS:a.example, DNS:b.example",
  );
});

test("ACME, the schedule and an address are set, and a failure of ACME is an alarm", async () => {
  await operator.press("Set up ACME");
  await operator.fill({ Names: "www.example", Directory: fleet.url(3, "console", "/no-directory") });
  await operator.tick("I agree");
  await operator.checkPage("keys-acme");
  await operator.confirm("Save");
  await operator.go("Overview");
  await operator.expectText("ACME did not issue a certificate");
  await operator.page.getByRole("link", { name: "Certificate" }).click();
  await operator.press("Turn off");
  await operator.confirm("Turn off");
  await operator.expectText("ACME is off.");

  await operator.go("Backup");
  await operator.press("Schedule");
  await operator.fill({ "Every, in hours": "6" });
  await operator.confirm("Save");
  await operator.expectText("Every 6 hours, keeping 7.");

  await operator.go("Nodes");
  await operator.press("Addresses of node 1");
  await operator.fill({ Console: fleet.address(1, "console").replace("127.0.0.1", "localhost") });
  await operator.confirm("Save");
  await expect(operator.table("Members").getByRole("row").nth(2)).toContainText("https://localhost:");
});

test("every page says that nothing is attested", async () => {
  const pages = {
    attestation: ["Attestation"],
    "keys-administrators": ["Keys", "Administrators"],
    "keys-rotation": ["Keys", "Rotation"],
    nodes: ["Nodes"],
    updates: ["Nodes", "Updates"],
    logs: ["Nodes", "Logs"],
  };
  for (const [name, links] of Object.entries(pages)) {
    await operator.go(...links);
    await operator.checkPage(name);
  }
  await operator.page.getByRole("combobox", { name: "Node" }).selectOption("2");
  await operator.expectText(`peer=${fleet.address(2, "peer")}`);
  for (const title of ["Overview", "Attestation", "View changes", "Cache", "Keys", "Nodes", "Site"]) {
    await operator.go(title);
    await expect(operator.page.getByRole("heading", { level: 1 })).toHaveText(title);
    await operator.expectText("No hardware attestation.");
    await expect(operator.page.getByText("Attested", { exact: true })).toHaveCount(0);
  }
});

test("a rolling restart and a rotation keep the data, and leadership is transferred by keyboard", async () => {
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
  expect(String(await pageAt(1, "/page"))).toBe("kept");

  const former = await leader();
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

test("a killed leader shows as a view change, on another node's console while the first is dead", async () => {
  while ((await leader()) !== 0) {
    await operator.go("View changes");
    await operator.press("Transfer leadership");
    await operator.confirm("Change the view");
  }
  await fleet.kill(0);
  await operator.expectText("The node that serves this console is unreachable.");
  await operator.checkPage("overview-stale");

  await operator.signIn(fleet.url(1, "console"), fleet.path("key.pem"), "not the passphrase");
  await operator.expectText("That passphrase does not decrypt the key.");
  await operator.checkPage("sign-in");
  await operator.signIn(fleet.url(1, "console"), fleet.path("key.pem"));
  await operator.expectText("Serving, but cannot lose another node");
  await operator.expectText("Node 0 does not answer.");
  await operator.go("View changes");
  const latest = operator.table("Views and epochs").getByRole("row").nth(1);
  await expect(latest).toContainText(/Node 1.*suspected node 0: (the link to it was down|it sent no messages).*\d m?s/);
  await operator.checkPage("views");
});

test("after the loss of two nodes it says what is wrong, starts without one, and replaces it", async () => {
  await fleet.kill(2);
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
  expect(String(await pageAt(2, "/page"))).toBe("kept");

  await operator.go("Members");
  await operator.press("Replace node 0");
  await operator.fill({ "Console address": fleet.address(3, "console"), "Claim code": fleet.code(3) });
  await operator.press("Claim");
  await operator.tick("I trust this node");
  await operator.checkPage("nodes-replace");
  await operator.confirm("Replace");
  await operator.go("Overview");
  await operator.expectText(HEALTHY);
  expect(String(await pageAt(3, "/page"))).toBe("kept");
});

test("two nodes are added and removed", async () => {
  await Promise.all([4, 5].map((machine) => fleet.add(machine)));
  await operator.go("Nodes");
  await operator.press("Add nodes");
  await operator.fill({ "Console address 1": fleet.address(4, "console"), "Claim code 1": fleet.code(4) });
  await operator.fill({ "Console address 2": fleet.url(5, "console", "/"), "Claim code 2": fleet.code(5) });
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
  expect(String(await pageAt(5, "/page"))).toBe("kept");
  expect(operator.pageErrors).toEqual([]);
});
