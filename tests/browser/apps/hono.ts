// An app as one writes it for Cloudflare Workers. It knows nothing of Troika.

import { Hono } from "hono";
import { basicAuth } from "hono/basic-auth";
import { bodyLimit } from "hono/body-limit";
import { getSignedCookie, setSignedCookie } from "hono/cookie";
import { cors } from "hono/cors";
import { etag } from "hono/etag";
import { html } from "hono/html";
import { jwt, sign } from "hono/jwt";
import { logger } from "hono/logger";
import { secureHeaders } from "hono/secure-headers";

interface Bindings {
  kv: { get(key: string): Promise<string | null>; put(key: string, value: string): Promise<void> };
}

const SECRET = "a secret";
const app = new Hono<{ Bindings: Bindings }>().basePath("/hono");

app.use(cors(), secureHeaders());
app.get("/hello/:name", etag(), (c) => c.html(html`<p>${c.req.param("name")} ${c.req.query("mood")}</p>`));
app.get("/books/:id{[0-9]+}", async (c) => c.json({ title: await c.env.kv.get(c.req.param("id")) }));
app.put("/books/:id", logger(), bodyLimit({ maxSize: 100 }), async (c) => {
  await c.env.kv.put(c.req.param("id"), (await c.req.json<{ title: string }>()).title);
  return c.body(null, 204);
});
app.post("/sign-in", basicAuth({ username: "ann", password: "pässword" }), async (c) => {
  const { name } = await c.req.parseBody();
  await setSignedCookie(c, "name", typeof name === "string" ? name : "", SECRET);
  return c.text(await sign({ sub: name }, SECRET));
});
app.get("/me", async (c) => c.json(await getSignedCookie(c, SECRET)));
app.get("/claims", jwt({ secret: SECRET, alg: "HS256" }), (c) => c.json(c.get("jwtPayload")));
app.get("/old", (c) => c.redirect("/hono/me"));
app.post("/fail", async (c) => {
  await c.env.kv.put("1", "lost");
  throw new Error("on purpose");
});

export default app;
