// What the engine calls: `load` once, and then `serve` and `finish` on a fresh copy for each request.

import "./globals.js";
import { consume } from "./body.js";
import { describeError } from "./console.js";
import { kv } from "./env.js";
import { asLines } from "./headers.js";
import { host } from "./host.js";
import { Incoming, Request, Response, isEncoded } from "./messages.js";
import { explain } from "./unavailable.js";

/** @typedef {{fetch(request: Request, env: object, context: object): unknown}} Handler */

/** @type {Handler} */
let handler;
/** @type {Map<unknown, unknown>} Reasons, by their promise. */
const unhandled = new Map();

/** Cloudflare calls these, and nothing here does. */
const OTHER_HANDLERS = ["scheduled", "queue", "email", "tail", "tailStream"];

const context = {
  /** Jobs run to their end in any case, and within the request's transaction. @param {unknown} work @returns {void} */
  waitUntil(work) {
    if (typeof work === "function") throw new TypeError("waitUntil() takes a promise, and would not call a function.");
  },
  passThroughOnException: () => undefined,
};

/** @returns {Promise<void>} */
export async function load() {
  try {
    const name = "troika:app";
    /** @type {{default?: Partial<Handler>}} */
    const { default: exported } = await import(name);
    if (typeof exported?.fetch !== "function") {
      host("refused", "The main module needs `export default { async fetch(request, env) { ... } }`.");
      return;
    }
    handler = /** @type {Handler} */ (exported);
    unhandled.clear();
    // Some routers make up a method for any name that is read, so `in` is asked first.
    const others = OTHER_HANDLERS.filter((name) => name in handler && typeof Reflect.get(handler, name) === "function");
    host("loaded", others.join(" "));
  } catch (error) {
    host("threw", describeError(error));
  }
}

/** @returns {Promise<void>} */
export async function serve() {
  try {
    const [method, url, body, mount, secrets] = host("request");
    const env = { ...Object.fromEntries(secrets), kv, mount };
    const response = await handler.fetch(new Request(new Incoming(method, url, body)), env, context);
    if (response instanceof Response)
      host("respond", response.status, asLines(response.headers), await consume(response), isEncoded(response) ? 1 : 0);
    else host("refused", "fetch() must return a Response.");
  } catch (error) {
    fail(error);
  }
}

/** An error that nothing awaited may be a write that did not happen, so it fails the request too. @returns {void} */
export function finish() {
  if (unhandled.size > 0) fail(unhandled.values().next().value);
}

/** @param {unknown} promise @param {unknown} reason @param {boolean} isHandled @returns {void} */
export function onRejection(promise, reason, isHandled) {
  if (isHandled) unhandled.delete(promise);
  else unhandled.set(promise, reason);
}

/** @param {unknown} error @returns {void} */
function fail(error) {
  unhandled.clear();
  // Describing it runs the app's code, which may throw again.
  host("threw", "The app threw something that cannot be shown.");
  try {
    const [description, why] = [describeError(error), explain(error)];
    if (why) host("log", "error", description);
    host(why ? "refused" : "threw", why ?? description);
  } catch {
    return;
  }
}
