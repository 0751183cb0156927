import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { expect, type Response } from "@playwright/test";

import { TROIKA } from "./environment.js";
import { test } from "./fixtures.js";

const MODULES = 30;
const PAGE = `<!doctype html><meta charset="utf-8"><title>Film</title><link rel="icon" href="data:,">
<h1></h1><video src="a film.webm" preload="metadata" muted></video><script type="module" src="js/0.js"></script>`;

/** Each module adds its number to what the next one exports. The film is noise, so that it is large. */
function makeSite(site: string): void {
  mkdirSync(join(site, "js"), { recursive: true });
  writeFileSync(join(site, "index.html"), PAGE);
  for (let module = 0; module < MODULES; module++) {
    const rest = module + 1 < MODULES ? `import rest from "./${String(module + 1)}.js";` : "const rest = 0;";
    const show = `document.querySelector("h1").textContent = ${String(module)} + rest;`;
    const code = `${rest} export default ${String(module)} + rest; ${show}\n${"// padding\n".repeat(200)}`;
    writeFileSync(join(site, "js", `${String(module)}.js`), code);
  }
  const source = "color=gray:size=320x240:rate=5:duration=120,noise=alls=100:allf=t+u";
  const encoding = ["-c:v", "libvpx", "-deadline", "realtime", "-cpu-used", "8", "-g", "10", "-b:v", "1M"];
  execFileSync("ffmpeg", ["-loglevel", "error", "-f", "lavfi", "-i", source, ...encoding, join(site, "a film.webm")]);
}

test("a site of many files loads over HTTP/2, and its video seeks", async ({ cluster, scratch, tab }) => {
  const site = join(scratch, "site");
  makeSite(site);
  execFileSync(TROIKA, ["--cluster", join(scratch, "cluster.json"), "site", "deploy", site]);
  const responses: Response[] = [];
  tab.on("response", (response) => responses.push(response));

  await tab.goto(cluster.nodes[1]?.url ?? "");
  await expect(tab.getByRole("heading")).toHaveText(String((MODULES * (MODULES - 1)) / 2));
  const protocols = await tab.evaluate(() =>
    performance.getEntriesByType("resource").map((entry) => (entry as PerformanceResourceTiming).nextHopProtocol),
  );
  expect(protocols.filter((protocol) => protocol === "h2").length).toBeGreaterThanOrEqual(MODULES);
  expect(responses.filter((one) => one.headers()["content-encoding"] === "gzip")).toHaveLength(MODULES);

  const video = tab.locator("video");
  await expect(video).toHaveJSProperty("duration", 120);
  const shown = await video.evaluate(async (element: HTMLVideoElement) => {
    const seeked = new Promise((resolve) => {
      element.onseeked = resolve;
    });
    element.currentTime = 100;
    await seeked;
    return [element.currentTime, new VideoFrame(element).timestamp / 1e6];
  });
  expect(shown).toEqual([100, 100]);
  const ranges = responses.filter((one) => one.status() === 206).map((one) => one.headers()["content-range"] ?? "");
  const places = ranges.map((range) => Number(/\d+/.exec(range)?.[0]) / Number(range.split("/")[1]));
  expect(places.some((place) => place > 0.6 && place < 0.95)).toBe(true);
});
