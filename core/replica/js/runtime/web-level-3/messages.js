// Request and Response.

import { Body, extract, share } from "./body.js";
import { ResponseCookies, readCookies } from "./cookies.js";
import { Headers, incomingHeaders } from "./headers.js";
import { URL } from "./url.js";

/** @typedef {{method?: string, headers?: unknown, body?: unknown}} RequestInit */
/** @typedef {{status?: number, statusText?: string, headers?: unknown}} ResponseInit */

const METHODS = /^(delete|get|head|options|post|put)$/i;
const WITHOUT_BODY = [204, 205, 304];
const REDIRECTS = [301, 302, 303, 307, 308];

/** What the client sent. It needs no check, and no header of it may be read in passing. */
export class Incoming {
  /** @param {string} method @param {string} url @param {Uint8Array | null} body */
  constructor(method, url, body) {
    this.method = method;
    this.url = url;
    this.body = body;
  }
}

export class Request extends Body {
  #method;
  #url;

  /** @param {unknown} input @param {RequestInit} init */
  constructor(input, init = {}) {
    const { method, url, headers, content } = describe(input, init);
    super(content, headers);
    this.#method = method;
    this.#url = url;
  }

  /** @returns {string} */
  get method() {
    return this.#method;
  }

  /** @returns {string} */
  get url() {
    return this.#url;
  }

  /** @returns {Map<string, string>} */
  get cookies() {
    return readCookies(this.headers);
  }

  /** @returns {Request} */
  clone() {
    return new Request(this);
  }
}

/**
 * @param {unknown} input @param {RequestInit} init
 * @returns {{method: string, url: string, headers: Headers, content: import("./body.js").Content}}
 */
function describe(input, init) {
  if (input instanceof Incoming) {
    return { method: input.method, url: input.url, headers: incomingHeaders(), content: input.body };
  }
  const model = input instanceof Request ? input : undefined;
  const spelled = String(init.method ?? model?.method ?? "GET");
  const method = METHODS.test(spelled) ? spelled.toUpperCase() : spelled;
  const headers = new Headers(init.headers ?? model?.headers);
  const content = extract(init.body, headers) ?? (model ? share(model) : null);
  if (content !== null && (method === "GET" || method === "HEAD")) throw new TypeError(`A ${method} has no body.`);
  return { method, url: model?.url ?? String(new URL(input)), headers, content };
}

export class Response extends Body {
  #status;
  #statusText;

  /** @param {unknown} [body] @param {ResponseInit | null} [init] */
  constructor(body, init) {
    const status = Math.trunc(init?.status ?? 200);
    if (!(status >= 200 && status <= 599)) throw new RangeError("A response's status must be from 200 to 599.");
    const headers = new Headers(init?.headers);
    const content = extract(body, headers);
    if (content !== null && WITHOUT_BODY.includes(status)) throw new TypeError(`A ${String(status)} has no body.`);
    super(content, headers);
    this.#status = status;
    this.#statusText = init?.statusText ?? "";
  }

  /** @param {unknown} data @param {ResponseInit} init @returns {Response} */
  static json(data, { status, statusText, headers: given } = {}) {
    const text = /** @type {string | undefined} */ (JSON.stringify(data));
    if (text === undefined) throw new TypeError("That value has no JSON.");
    const headers = new Headers(given);
    if (!headers.has("content-type")) headers.set("content-type", "application/json");
    return new Response(text, { status, statusText, headers });
  }

  /** Unlike a browser's, it also takes a path. @param {unknown} url @param {number} status @returns {Response} */
  static redirect(url, status = 302) {
    if (!REDIRECTS.includes(status)) throw new RangeError(`${String(status)} is no status of a redirect.`);
    return new Response(null, { status, headers: { location: URL.parse(url) ?? url } });
  }

  /** @returns {number} */
  get status() {
    return this.#status;
  }

  /** @returns {string} */
  get statusText() {
    return this.#statusText;
  }

  /** @returns {boolean} */
  get ok() {
    return this.#status < 300;
  }

  /** @returns {ResponseCookies} */
  get cookies() {
    return new ResponseCookies(this.headers);
  }

  /** @returns {Response} */
  clone() {
    return new Response(share(this), this);
  }
}
