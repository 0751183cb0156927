// Apps that were written for other runtimes, bundled as their authors would, and the console's page for apps.

import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { expect } from "@playwright/test";
import { buildSync } from "esbuild";

import webApis from "./apps/web-apis.js";
import { TROIKA } from "./environment.js";
import { test } from "./fixtures.js";
import { fetchFrom } from "./fleet.js";

const MARKUP = '<img src=x onerror="alert(1)">';

function deploy(scratch: string, name: string): void {
  const [source, outfile] = [fileURLToPath(new URL(`apps/${name}.ts`, import.meta.url)), join(scratch, `${name}.js`)];
  buildSync({ entryPoints: [source], bundle: true, format: "esm", outfile });
  execFileSync(TROIKA, ["--cluster", join(scratch, "cluster.json"), "app", "deploy", outfile, "--at", `/${name}`]);
}

test("a Hono app runs unchanged, and the web's APIs answer as those of Node.js", async ({ scratch, cluster }) => {
  const url = cluster.nodes[1]?.url ?? "";
  deploy(scratch, "web-apis");
  const ours = JSON.parse(String((await fetchFrom(`${url}/web-apis`)).body)) as unknown;
  expect(ours).toEqual(await (await webApis.fetch()).json());

  deploy(scratch, "hono");
  const call = (method: string, path: string, headers = {}, body?: string): ReturnType<typeof fetchFrom> =>
    fetchFrom(`${url}/hono${path}`, { method, headers, body });
  const statusAndBody = async (...request: Parameters<typeof call>): Promise<string> => {
    const { status, body } = await call(...request);
    return `${String(status)} ${String(body)}`;
  };
  const hello = await call("GET", "/hello/%3Cb%C3%A9?mood=a+b");
  expect(String(hello.body)).toBe("<p>&lt;bé a b</p>");
  expect(hello.headers).toMatchObject({ "access-control-allow-origin": "*", "x-frame-options": "SAMEORIGIN" });
  expect(await statusAndBody("GET", "/hello/%3Cb%C3%A9?mood=a+b", { "If-None-Match": hello.headers.etag })).toBe(
    "304 ",
  );
  expect(await statusAndBody("OPTIONS", "/books/1")).toBe("204 ");
  expect(await statusAndBody("PUT", "/books/1", {}, '{"title": "Die Brücke"}')).toBe("204 ");
  expect(await statusAndBody("PUT", "/books/1", { "Transfer-Encoding": "chunked" }, " ".repeat(101))).toMatch(/^413/);
  expect(await statusAndBody("POST", "/fail")).toBe("500 Internal Server Error");
  expect(await statusAndBody("GET", "/books/1")).toBe('200 {"title":"Die Brücke"}');
  await expect.poll(async () => (await call("GET", "/books/1")).headers["cache-status"]).toBe("troika; hit");
  expect(await statusAndBody("HEAD", "/books/1")).toBe("200 ");
  expect(await statusAndBody("GET", "/books/x")).toBe("404 404 Not Found");
  expect((await call("GET", "/old")).headers.location).toBe("/hono/me");

  expect(await statusAndBody("POST", "/sign-in")).toMatch(/^401/);
  const Authorization = `Basic ${Buffer.from("ann:pässword").toString("base64")}`;
  const signedIn = await call(
    "POST",
    "/sign-in",
    { Authorization, "Content-Type": "application/x-www-form-urlencoded" },
    "name=Ann",
  );
  const Cookie = String(signedIn.headers["set-cookie"]).split(";")[0] ?? "";
  expect(await statusAndBody("GET", "/me", { Cookie })).toBe('200 {"name":"Ann"}');
  expect(await statusAndBody("GET", "/me", { Cookie: Cookie.replace("Ann", "Bo") })).toBe('200 {"name":false}');
  expect(await statusAndBody("GET", "/claims", { Authorization: `Bearer ${String(signedIn.body)}` })).toBe(
    '200 {"sub":"Ann"}',
  );
  expect(
    await statusAndBody("GET", "/claims", { Authorization: `Bearer ${String(signedIn.body).replace(".e", ".f")}` }),
  ).toMatch(/^401/);
});

test("the console deploys an app, shows its log, sets its secret, rolls it back and removes it", async ({
  scratch,
  cluster,
  operator,
}) => {
  const [node, other] = cluster.nodes;
  const answer = async (): Promise<string> => String((await fetchFrom(`${other?.url ?? ""}/api`)).body);
  const folder = join(scratch, "app");
  mkdirSync(join(folder, "lib"), { recursive: true });
  writeFileSync(join(folder, "index.js"), 'export { default } from "./lib/first.js";');
  writeFileSync(
    join(folder, "lib", "first.js"),
    "export default { fetch: (_, env) => new Response(`first ${env.KEY}`) };",
  );
  const second = `export default { async fetch(_, { kv }) { await kv.put("a", ""); console.warn('${MARKUP}'); return new Response("second") } };`;

  const choose = (text: string): Promise<void> =>
    operator.dialog.getByLabel("Modules").setInputFiles({ name: "app.js", mimeType: "", buffer: Buffer.from(text) });
  await operator.signIn(`${node?.console ?? ""}/apps`, join(scratch, "administrator-key.pem"), "");
  await operator.press("Deploy an app");
  await operator.fill({ Path: "/api" });
  await operator.dialog.getByLabel("Or a folder").setInputFiles(folder);
  await operator.press("Deploy");
  await operator.expectText("Version 1 is live at /api.");
  await operator.confirm("Done");
  await operator.press("Secrets of /api");
  await operator.fill({ Name: "KEY", Value: "sésame" });
  await operator.confirm("Save");
  expect(await answer()).toBe("first sésame");

  await operator.press("Deploy to /api");
  await choose("\nexport default {");
  await operator.press("Deploy");
  await operator.expectText("app.js:2");
  await choose(`${second}// ${"x".repeat(4_000_000)}`);
  await operator.press("Deploy");
  await operator.expectText("Version 2 is live at /api.");
  await operator.confirm("Done");
  expect(await answer()).toBe("second");
  await operator.expectText(`node 1 /api warning [GET /api] ${MARKUP}`);
  await expect(operator.table("Apps").getByRole("row").nth(1)).toContainText("65 BKEY");
  await operator.checkPage("apps");

  await operator.press("Roll /api back");
  await operator.confirm("Roll back");
  expect(await answer()).toBe("first sésame");
  await operator.press("Remove /api");
  await operator.tick("Permanently delete its 1 key");
  await operator.confirm("Remove");
  expect(await answer()).toBe("There is no such page.\n");
  await operator.go("Keys", "Audit log");
  await operator.expectText('ordered the secret KEY of the app at "/api" set');
  await expect(operator.page.getByText("sésame")).toHaveCount(0);
});
