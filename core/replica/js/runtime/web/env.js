// `env.kv`. A call takes effect at once, in the request's own view, whether or not it is awaited.

import { toBytes } from "./bytes.js";
import { host } from "./host.js";
import { checkOptions } from "./options.js";
import { streamOf } from "./stream.js";
import { Unavailable } from "./unavailable.js";

/** @type {Map<unknown, (value: string) => unknown>} */
const CONVERSIONS = new Map(
  Object.entries({
    text: (/** @type {string} */ value) => value,
    json: (/** @type {string} */ value) => JSON.parse(value),
    arrayBuffer: (/** @type {string} */ value) => toBytes(value).buffer,
    stream: (/** @type {string} */ value) => streamOf(toBytes(value)),
  }),
);

/** @returns {never} */
function refuseCloudflareList() {
  throw new Unavailable("Cloudflare's { keys, list_complete, cursor }", "list() gives an array of the keys' names");
}

/** On a plain array these would read as no keys. An array's own method `keys()` can still be called. */
const CLOUDFLARE_LIST_FIELDS = {
  keys: { value: new Proxy(Array.prototype.keys, { get: refuseCloudflareList }) },
  list_complete: { get: refuseCloudflareList },
  cursor: { get: refuseCloudflareList },
};

export const kv = {
  /** @param {unknown} key @param {string | {type?: string} | null} [format] @returns {Promise<unknown>} */
  async get(key, format) {
    // A value is never stale, which satisfies any cacheTtl.
    if (typeof format === "object") checkOptions("get()", format, ["type", "cacheTtl"]);
    const convert = CONVERSIONS.get((typeof format === "object" ? format?.type : format) ?? "text");
    if (!convert) throw new TypeError('get() has the types "text", "json", "arrayBuffer" and "stream".');
    const value = host("get", key);
    return value === null ? null : convert(value);
  },

  /** @returns {Promise<never>} */
  async getWithMetadata() {
    throw new Unavailable("getWithMetadata()", "a key has only its value");
  },

  /** @param {unknown} key @param {unknown} value @param {unknown} [options] @returns {Promise<void>} */
  async put(key, value, options) {
    checkOptions("put()", options, []);
    host("put", key, value);
  },

  /** @param {unknown} key @returns {Promise<void>} */
  async delete(key) {
    host("delete", key);
  },

  /** @param {unknown} prefix @param {{after?: unknown, limit?: unknown}} options @returns {Promise<string[]>} */
  async list(prefix = "", options = {}) {
    checkOptions("list()", options, ["after", "limit"]);
    const { after, limit = Infinity } = options;
    const isValid =
      typeof prefix === "string" && typeof (after ?? "") === "string" && typeof limit === "number" && limit >= 0;
    if (!isValid) throw new TypeError("list() takes a prefix, and then perhaps { after: string, limit: number }.");
    return Object.defineProperties(host("list", prefix, after, limit), CLOUDFLARE_LIST_FIELDS);
  },
};
