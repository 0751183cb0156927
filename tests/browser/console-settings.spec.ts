// Certificates, ACME, the backup schedule and addresses in the console.

import { execFileSync } from "node:child_process";
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:tls";

import { expect } from "@playwright/test";

import { signedInTest as test } from "./fixtures.js";
import { selfSigned } from "./fleet.js";

test("an imported certificate is served by every node", async ({ fleet, operator }) => {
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

test("ACME, the schedule and an address are set, and a failure of ACME is an alarm", async ({ fleet, operator }) => {
  await operator.go("Keys");
  await operator.press("Set up ACME");
  await operator.fill({ Names: "www.example", Directory: fleet.url(2, "console", "/no-directory") });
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
