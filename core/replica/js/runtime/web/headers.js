import { host } from "./host.js";
import { pairsOf } from "./url.js";

/** @typedef {import("./host.js").Pair} Pair */

const NAME = /^[!#$%&'*+\-.^_`|~\w]+$/;
const NEEDS_CARE = /^[\t ]|[\0\r\n]|[\t ]$/;

/** Those of the client's request. The host notes each that is read, and the cache goes by that. @type {() => Headers} */
export let incomingHeaders;
/** Lines of a name and a value in turn. @type {(headers: Headers) => string} */
export let asLines;

export class Headers {
  /** @type {Map<string, string[]>} An empty list hides a header of the client's. */
  #values = new Map();
  #hasIncoming = false;

  static {
    incomingHeaders = () => {
      const headers = new Headers();
      headers.#hasIncoming = true;
      return headers;
    };
    asLines = (headers) => {
      let lines = "";
      for (const pair of headers.#pairs()) lines += `${pair[0]}\n${pair[1]}\n`;
      return lines;
    };
  }

  /** @param {unknown} [init] */
  constructor(init) {
    if (init === undefined) return;
    if (typeof init !== "object" || init === null) throw new TypeError("Headers are made of an object or of pairs.");
    if (#values in init) {
      this.#hasIncoming = init.#hasIncoming;
      init.#values.forEach((values, name) => this.#values.set(name, values));
    } else {
      for (const pair of pairsOf(init)) this.append(pair[0], pair[1]);
    }
  }

  /** @param {unknown} name @returns {string | null} */
  get(name) {
    const values = this.#all(checkName(name));
    return values.length > 0 ? values.join(", ") : null;
  }

  /** @returns {string[]} */
  getSetCookie() {
    return [...this.#all("set-cookie")];
  }

  /** @param {unknown} name @returns {boolean} */
  has(name) {
    return this.#all(checkName(name)).length > 0;
  }

  /** @param {unknown} name @param {unknown} value @returns {void} */
  set(name, value) {
    this.#values.set(checkName(name), [checkValue(value)]);
  }

  /** @param {unknown} name @param {unknown} value @returns {void} */
  append(name, value) {
    const key = checkName(name);
    this.#values.set(key, this.#all(key).concat(checkValue(value)));
  }

  /** @param {unknown} name @returns {void} */
  delete(name) {
    this.#values.set(checkName(name), []);
  }

  /** @param {(value: string, name: string, all: this) => void} visit @param {unknown} [self] @returns {void} */
  forEach(visit, self) {
    for (const [name, value] of this.#pairs()) visit.call(self, value, name, this);
  }

  /** @returns {IterableIterator<Pair>} */
  entries() {
    return this.#pairs().values();
  }

  /** @returns {IterableIterator<string>} */
  keys() {
    return Array.from(this, ([name]) => name).values();
  }

  /** @returns {IterableIterator<string>} */
  values() {
    return Array.from(this, ([, value]) => value).values();
  }

  /** @returns {IterableIterator<Pair>} */
  [Symbol.iterator]() {
    return this.entries();
  }

  /** @param {string} name @returns {string[]} */
  #all(name) {
    const own = this.#values.get(name);
    const incoming = !own && this.#hasIncoming ? host("header", name) : null;
    return own ?? (incoming === null ? [] : [incoming]);
  }

  /** @returns {Pair[]} */
  #pairs() {
    for (const [name, value] of this.#hasIncoming ? host("headers") : []) {
      if (!this.#values.has(name)) this.#values.set(name, [value]);
    }
    /** @type {Pair[]} */
    const pairs = [];
    for (const name of [...this.#values.keys()].sort()) {
      const values = this.#all(name);
      if (name === "set-cookie") for (const value of values) pairs.push([name, value]);
      else if (values.length > 0) pairs.push([name, values.join(", ")]);
    }
    return pairs;
  }
}

/** @param {unknown} name @returns {string} */
function checkName(name) {
  const text = String(name);
  if (!NAME.test(text)) throw new TypeError(`"${text}" cannot be a header's name.`);
  return text.toLowerCase();
}

/** @param {unknown} value @returns {string} */
function checkValue(value) {
  const text = String(value);
  if (!NEEDS_CARE.test(text)) return text;
  const trimmed = text.replace(/^[\t\r\n ]+|(?<![\t\r\n ])[\t\r\n ]+$/g, "");
  if (NEEDS_CARE.test(trimmed)) throw new TypeError("A header's value cannot have a line break or a zero byte.");
  return trimmed;
}
