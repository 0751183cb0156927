// What a request and a response have in common.

import { Blob, bytesOf } from "./blob.js";
import { isBuffer, join, toBytes, toText, view } from "./bytes.js";
import { FormData, parseForm, serializeForm } from "./form.js";
import { ReadableStream, isDisturbed, streamOf } from "./stream.js";
import { URLSearchParams } from "./url.js";

/** @typedef {import("./host.js").Data} Data */
/** @typedef {import("./headers.js").Headers} Headers */
/** @typedef {Data | ReadableStream | null} Content */

/** Uses the body up. @type {(body: Body) => Data | Promise<Data>} */
export let consume;
/** For a copy, which leaves the body usable. @type {(body: Body) => Content} */
export let share;

export class Body {
  #content;
  #headers;
  #isUsed = false;

  static {
    consume = (body) => {
      if (body.bodyUsed) throw new TypeError("The body has been read already.");
      body.#isUsed = body.#content !== null;
      return body.#content instanceof ReadableStream ? drain(body.#content) : (body.#content ?? "");
    };
    share = (body) => {
      if (body.bodyUsed) throw new TypeError("The body has been read already.");
      if (!(body.#content instanceof ReadableStream)) return body.#content;
      const [kept, given] = body.#content.tee();
      body.#content = kept;
      return given;
    };
  }

  /** @param {Content} content @param {Headers} headers */
  constructor(content, headers) {
    this.#content = content;
    this.#headers = headers;
  }

  /** @returns {Headers} */
  get headers() {
    return this.#headers;
  }

  /** @returns {ReadableStream | null} */
  get body() {
    if (this.#content === null || this.#content instanceof ReadableStream) return this.#content;
    return (this.#content = streamOf(toBytes(this.#isUsed ? "" : this.#content)));
  }

  /** @returns {boolean} */
  get bodyUsed() {
    return this.#isUsed || (this.#content instanceof ReadableStream && isDisturbed(this.#content));
  }

  /** @returns {Promise<string>} */
  async text() {
    return toText(await consume(this));
  }

  /** @returns {Promise<unknown>} */
  async json() {
    return JSON.parse(toText(await consume(this)));
  }

  /** @returns {Promise<Uint8Array>} */
  async bytes() {
    return toBytes(await consume(this)).slice();
  }

  /** @returns {Promise<ArrayBuffer>} */
  async arrayBuffer() {
    return toBytes(await consume(this)).slice().buffer;
  }

  /** @returns {Promise<Blob>} */
  async blob() {
    return new Blob([await consume(this)], { type: this.#headers.get("content-type") ?? "" });
  }

  /** @returns {Promise<FormData>} */
  async formData() {
    return parseForm(this.#headers.get("content-type") ?? "", await consume(this));
  }
}

/** Gives the headers the body's type, unless they have one. @param {unknown} init @param {Headers} headers @returns {Content} */
export function extract(init, headers) {
  const [content, type] = contentAndType(init);
  if (type && !headers.has("content-type")) headers.set("content-type", type);
  return content;
}

/** @param {unknown} init @returns {[Content, string?]} */
function contentAndType(init) {
  if (init === null || init === undefined) return [null];
  if (typeof init === "object") {
    if (init instanceof ReadableStream) return [init];
    if (isBuffer(init)) return [view(init).slice()];
    if (init instanceof Blob) return [bytesOf(init), init.type];
    if (init instanceof FormData) return serializeForm(init);
    if (init instanceof URLSearchParams) return [String(init), "application/x-www-form-urlencoded;charset=UTF-8"];
  }
  return [String(init), "text/plain;charset=UTF-8"];
}

/** @param {ReadableStream} stream @returns {Promise<Uint8Array>} */
async function drain(stream) {
  return join(await Array.fromAsync(stream, view));
}
