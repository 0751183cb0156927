// `env.kv`. A call takes effect at once, in the request's own view, whether or not it is awaited.

import { host } from "./host.js";

export const kv = {
  /** @param {unknown} key @param {string | {type?: string}} [format] @returns {Promise<unknown>} */
  async get(key, format) {
    const value = host("get", key);
    const isJson = (typeof format === "object" ? format.type : format) === "json";
    return isJson && value !== null ? JSON.parse(value) : value;
  },

  /** @param {unknown} key @param {unknown} value @param {object} [options] @returns {Promise<void>} */
  async put(key, value, options) {
    if (options && Object.keys(options).length > 0)
      throw new TypeError("put() takes no options: a key has no metadata, and does not expire.");
    host("put", key, value);
  },

  /** @param {unknown} key @returns {Promise<void>} */
  async delete(key) {
    host("delete", key);
  },

  /** @param {unknown} prefix @param {{after?: unknown, limit?: unknown}} options @returns {Promise<string[]>} */
  async list(prefix = "", { after, limit = Infinity } = {}) {
    const isValid =
      typeof prefix === "string" && typeof (after ?? "") === "string" && typeof limit === "number" && limit >= 0;
    if (!isValid) throw new TypeError("list() takes a prefix, and then perhaps { after: string, limit: number }.");
    return host("list", prefix, after, limit);
  },
};
