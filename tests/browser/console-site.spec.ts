// The console's page for deploying a site.

import { randomBytes } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

import { expect } from "@playwright/test";

import { signedInTest as test } from "./fixtures.js";
import { fetchFrom, type Fleet } from "./fleet.js";

const MARKUP = "<img src=x onerror=alert(1)>";

function writeSite(fleet: Fleet, files: Record<string, string | Buffer>): void {
  for (const [name, contents] of Object.entries(files)) {
    mkdirSync(dirname(fleet.path("site", name)), { recursive: true });
    writeFileSync(fleet.path("site", name), contents);
  }
}

test("a folder is deployed, browsed as text, and rolled back", async ({ fleet, operator }) => {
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
  writeSite(fleet, files);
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
  expect((await fleet.getPage(1, "/media/large.bin")).equals(large)).toBe(true);
  expect(String(await fleet.getPage(2, "/.env"))).toBe(files["index.html"]);

  await operator.table("Pages").getByRole("link", { name: "media/" }).click();
  const odd = await page.getByRole("link", { name: MARKUP }).getAttribute("href");
  expect(String((await fetchFrom(odd ?? "")).body)).toBe("named oddly");
  await operator.checkPage("site");

  writeFileSync(fleet.path("site", "index.html"), "<h1>Third</h1>");
  await page.locator("input[type=file]").setInputFiles(fleet.path("site"));
  await operator.press("Deploy");
  await operator.expectText("1 uploaded, 3 unchanged");
  await operator.confirm("Done");
  expect(String(await fleet.getPage(0, "/"))).toBe("<h1>Third</h1>");
  await operator.press("Roll back");
  await operator.confirm("Roll back");
  expect(String(await fleet.getPage(0, "/"))).toBe("<h1>Second</h1>");
});

test("a deployment makes a private folder public only after confirmation, and a bad rule is shown with its line", async ({
  fleet,
  operator,
}) => {
  const { page } = operator;
  writeSite(fleet, { "index.html": "<h1>Home</h1>", "media/photo.txt": "a photo" });
  await operator.go("Site");
  const choose = async (rules: string): Promise<void> => {
    writeFileSync(fleet.path("site", "troika.toml"), rules);
    await page.locator("input[type=file]").setInputFiles(fleet.path("site"));
  };
  const status = async (): Promise<number> => (await fetchFrom(fleet.url(1, "https", "/media/photo.txt"))).status;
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
