// Three appliances that boot from the built image. Booting is slow, so each test continues from the one before.

import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "node:tls";

import { expect, test } from "@playwright/test";

import { fetchFrom } from "./fleet.js";
import { HEALTHY, Operator, PASSPHRASE } from "./operator.js";
import { ALL, BOOT_MS, PREPARED, run, Vms } from "./vms.js";

const IMAGE = JSON.parse(readFileSync(join(PREPARED, "image.json"), "utf8")) as { release: string; mode: string };
const NEXT = `${IMAGE.release}.next`;
const LONG = { timeout: BOOT_MS, intervals: [2000] };
const STEP_MS = 240_000;
const TRIAL_SECONDS = 420;

let vms: Vms;
let operator: Operator;
/** Every write that was acknowledged. */
const written = new Map<string, string>();

test.describe.configure({ mode: "serial" });

test.beforeAll(async () => {
  vms = new Vms();
  operator = await Operator.launch(STEP_MS);
});

test.afterEach(async () => {
  if (test.info().status === "passed") return;
  console.log(await operator.page.locator("body").innerText());
  // The machines' logs are only in memory, so print them before power-off.
  await Promise.allSettled(ALL.map((machine) => vms.typeOnSerial(machine, [["l", "press Enter"]])));
  for (const machine of ALL) console.log(vms.screen(machine).slice(-5000));
});

test.afterAll(async () => {
  await operator.close();
  await vms.end();
});

async function write(machine: number, name: string): Promise<boolean> {
  const { token } = JSON.parse(readFileSync(vms.path("cluster.json"), "utf8")) as { token: string };
  const put = { method: "PUT", headers: { Authorization: `Bearer ${token}` }, body: `the page ${name}` };
  const answer = await fetchFrom(vms.url(machine, "https", `/${name}`), put).catch(() => null);
  const isAcknowledged = answer?.status === 201 || answer?.status === 204;
  if (isAcknowledged) written.set(`/${name}`, put.body);
  return isAcknowledged;
}

/** Checks that Chromium loads the site through each machine, and that each has every write. Only a 503 is retried. */
async function expectAllData(machines: number[]): Promise<void> {
  for (const machine of machines) {
    const tab = await operator.page.context().browser()?.newPage({ ignoreHTTPSErrors: true });
    if (!tab) throw new Error("There is no browser.");
    await expect(async () => {
      await tab.goto(vms.url(machine, "https"));
      await expect(tab.getByRole("heading")).toHaveCSS("color", "rgb(0, 128, 0)", { timeout: 5000 });
    }).toPass(LONG);
    await expect(tab.getByRole("heading")).toHaveText("From three machines");
    await tab.close();
    for (const [path, text] of written) {
      let answer = await fetchFrom(vms.url(machine, "https", path));
      while (answer.status === 503) answer = await fetchFrom(vms.url(machine, "https", path));
      expect(String(answer.body)).toBe(text);
    }
  }
}

async function fromAgent(machine: number, path: string): Promise<string> {
  return fetchFrom(vms.url(machine, "console", path)).then(({ body }) => String(body), String);
}

async function waitUntilAllVote(): Promise<void> {
  for (const machine of ALL) await expect.poll(() => fromAgent(machine, "/metrics"), LONG).toContain("troika_voting 1");
}

async function machineOf(machine: number): Promise<unknown> {
  return JSON.parse(await fromAgent(machine, "/api/machine"));
}

function fingerprintOnScreen(machine: number): string {
  return vms.row(machine, "SHA-256").replace(/\s+/, ":");
}

test("they boot by BIOS and UEFI, and get their address from a seed, DHCP or the screen", async () => {
  vms.seed(2, "network-config", "version: 2\nethernets: {eth0: {dhcp4: true}}\n");
  await vms.powerOn(...ALL);
  await vms.vm("up");
  expect(vms.row(0, "Address")).toBe("10.0.2.11, static");
  await expect.poll(() => vms.row(2, "Address")).toBe("10.0.2.15, from DHCP");
  await vms.typeOnSerial(2, [
    ["s", "Address, such as"],
    ["10.0.2.13/24", "Gateway"],
    ["10.0.2.2", "Name servers"],
    ["", "Time servers"],
    ["10.0.2.2", "Use these settings?"],
    ["y", "https://10.0.2.13:8444/"],
  ]);
  for (const machine of ALL)
    expect(vms.row(machine, "Mode")).toMatch(new RegExp(`^${IMAGE.mode}: .*nothing is attested`));
});

test("clones share no key, and each screen shows its own console's certificate", async () => {
  for (const machine of ALL) {
    const { hostname, port } = new URL(vms.url(machine, "console"));
    const socket = connect({ host: hostname, port: Number(port), rejectUnauthorized: false });
    await once(socket, "secureConnect");
    expect(fingerprintOnScreen(machine)).toBe(new X509Certificate(socket.getPeerCertificate().raw).fingerprint256);
    socket.destroy();
  }
  expect(new Set(ALL.map(fingerprintOnScreen)).size).toBe(3);
  expect(new Set(ALL.map((machine) => vms.code(machine))).size).toBe(3);
});

test("the console forms a cluster with the codes from the serial ports, and publishes a site", async () => {
  await operator.page.goto(vms.url(0, "console"));
  await operator.claimFirst(vms);
  for (const machine of [1, 2]) await operator.addNode(vms, machine);
  await operator.page.getByLabel("Timeouts").selectOption("long");
  await operator.formCluster();
  await operator.finishSetup(vms);
  await expect(operator.page.getByRole("link", { name: vms.url(2, "https") })).toBeVisible();
  await operator.press("Open the console");
  await operator.expectText(HEALTHY);
  await operator.expectText("No hardware attestation.");
  await operator.go("View changes");
  await operator.expectText("16 s, and doubled while views fail");
  const [locked, open] = [vms.path("key.pem"), vms.path("administrator-key.pem")];
  await run("openssl", "pkey", "-in", locked, "-passin", `pass:${PASSPHRASE}`, "-out", open);

  mkdirSync(vms.path("site"));
  writeFileSync(vms.path("site", "index.html"), '<link rel="stylesheet" href="a.css"><h1>From three machines</h1>');
  writeFileSync(vms.path("site", "a.css"), "h1 { color: green }");
  await operator.go("Site");
  await operator.page.locator("input[type=file]").setInputFiles(vms.path("site"));
  await operator.press("Deploy");
  await operator.expectText("2 uploaded");
  await operator.confirm("Done");
  await operator.page.goto("about:blank");
  await expectAllData(ALL);
  for (const machine of ALL) expect(await fromAgent(machine, "/api/evidence")).toContain(`"mode":"${IMAGE.mode}"`);
});

test("the site is served while the leader's machine is off", async () => {
  let leader = -1;
  await expect(async () => {
    const metrics = await Promise.all(ALL.map((machine) => fromAgent(machine, "/metrics")));
    leader = metrics.findIndex((text) => text.includes("\ntroika_leader 1\n"));
    expect(leader).not.toBe(-1);
  }).toPass();
  await vms.powerOff(leader);
  const others = ALL.filter((machine) => machine !== leader);
  for (const machine of others) await expect.poll(() => write(machine, `without-leader-${String(machine)}`)).toBe(true);
  await expectAllData(others);
  await vms.powerOn(leader);
  await waitUntilAllVote();
});

test("nothing is lost when all three lose power in the middle of writes", async () => {
  const [before, fingerprints] = [written.size, ALL.map(fingerprintOnScreen)];
  const power = new AbortController();
  const writers = ALL.map(async (machine) => {
    for (let count = 0; !power.signal.aborted; count++) await write(machine, `${String(machine)}-${String(count)}`);
  });
  await expect.poll(() => written.size).toBeGreaterThan(before + 40);
  await vms.powerOff(...ALL).finally(() => {
    power.abort();
  });
  await Promise.all(writers);

  const ids = new Set<string>();
  for (const machine of ALL) {
    const inspect = new URL("../appliance/inspect-data", import.meta.url).pathname;
    const [id = "", gib] = (await run(inspect, vms.file(machine, "disk.qcow2"))).split(" ");
    expect(id).toMatch(/^[0-9a-f]{32}$/);
    expect(Number(gib)).toBe(14);
    ids.add(id);
  }
  expect(ids.size).toBe(3);

  const userData = readFileSync(vms.file(0, "seed", "user-data"), "utf8");
  vms.seed(0, "user-data", userData.replace('"pccs"', `"trial_seconds": ${String(TRIAL_SECONDS)}, "pccs"`));
  await vms.powerOn(...ALL);
  await expectAllData(ALL);
  expect(ALL.map(fingerprintOnScreen)).toEqual(fingerprints);
});

test("an update from the console reaches each node in turn, and keeps the data", async () => {
  await waitUntilAllVote();
  await operator.signIn(vms.url(1, "console"), vms.path("key.pem"));
  await operator.go("Nodes", "Updates");
  await expect(operator.table("Images").getByText(IMAGE.release)).toHaveCount(3);
  await operator.press("Update");
  await operator.dialog.getByLabel("Update file").setInputFiles(join(PREPARED, "next.update"));
  await operator.press("Update");
  const result = operator.dialog.getByText("All nodes are up").or(operator.dialog.getByRole("alert"));
  // Two emulated machines pass the file on, at under 1 MB/s.
  await expect(operator.dialog.getByText("Node 0 reboots").or(result)).toBeVisible({ timeout: BOOT_MS });
  await operator.expectText("Node 0 reboots");
  await expect.poll(() => write(2, "during-the-update")).toBe(true);
  await expect(result).toBeVisible({ timeout: 3 * BOOT_MS });
  await expect(result).toHaveText(`All nodes are up and run release ${NEXT}.`);
  await operator.confirm("Done");
  await expect(operator.table("Images").getByText(NEXT)).toHaveCount(3);
  await operator.checkPage("nodes-updates");
  await operator.page.goto("about:blank");
  await expectAllData(ALL);
});

for (const [kind, words] of [
  ["no-kernel", "cannot boot"],
  ["no-node", "boots, but whose node does not start"],
] as const) {
  test(`an update that ${words} falls back by itself, and keeps the data`, async () => {
    await waitUntilAllVote();
    const broken = `${IMAGE.release}.${kind}`;
    await expect(vms.troika("upgrade", "image", join(PREPARED, `${kind}.update`))).rejects.toThrow(
      `node 0 is not updated: ${broken} did not come up, so it has fallen back to ${NEXT}`,
    );
    expect(vms.screen(0).includes(`Troika ${broken}\n`)).toBe(kind === "no-node");
    expect(await Promise.all(ALL.map(machineOf))).toEqual(
      ALL.map((machine) => ({ release: NEXT, is_on_trial: false, failed_release: machine === 0 ? broken : null })),
    );
    await expectAllData([0]);
  });
}
