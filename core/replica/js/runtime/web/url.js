import { host } from "./host.js";

/** @typedef {import("./host.js").Pair} Pair */

/** Names with values, in order. It is what a query and a form have in common. @template V */
export class Entries {
  /** @protected @type {[string, V][]} */
  _entries = [];

  /** @protected @param {[string, V][]} entries @returns {void} */
  _replace(entries) {
    this._entries = entries;
  }

  /** @protected @param {[string, V]} entry @returns {void} */
  _set(entry) {
    const first = this._entries.findIndex(([name]) => name === entry[0]);
    const others = this._entries.filter(([name]) => name !== entry[0]);
    this._replace(others.toSpliced(first < 0 ? others.length : first, 0, entry));
  }

  /** @param {unknown} name @returns {V | null} */
  get(name) {
    return this._entries.find(matching(name))?.[1] ?? null;
  }

  /** @param {unknown} name @returns {V[]} */
  getAll(name) {
    return this._entries.filter(matching(name)).map(([, value]) => value);
  }

  /** @param {unknown} name @param {unknown} [value] @returns {boolean} */
  has(name, value) {
    return this._entries.some(matching(name, value));
  }

  /** @param {unknown} name @param {unknown} [value] @returns {void} */
  delete(name, value) {
    const matches = matching(name, value);
    this._replace(this._entries.filter((entry) => !matches(entry)));
  }

  /** @param {(value: V, name: string, all: this) => void} visit @param {unknown} [self] @returns {void} */
  forEach(visit, self) {
    for (const [name, value] of this) visit.call(self, value, name, this);
  }

  /** @returns {Generator<[string, V]>} */
  *entries() {
    for (let index = 0, entry; (entry = this._entries[index]); index++) yield [entry[0], entry[1]];
  }

  /** @returns {Generator<string>} */
  *keys() {
    for (const [name] of this) yield name;
  }

  /** @returns {Generator<V>} */
  *values() {
    for (const [, value] of this) yield value;
  }

  /** @returns {Generator<[string, V]>} */
  [Symbol.iterator]() {
    return this.entries();
  }
}

/** @param {unknown} name @param {unknown} [value] @returns {(entry: [string, unknown]) => boolean} */
function matching(name, value) {
  const wanted = String(name);
  return (entry) => entry[0] === wanted && (value === undefined || entry[1] === String(value));
}

/** A list of pairs, or an object's properties. @param {object} init @returns {Pair[]} */
export function pairsOf(init) {
  const pairs = Symbol.iterator in init ? /** @type {Iterable<Iterable<unknown>>} */ (init) : Object.entries(init);
  return Array.from(pairs, (pair) => {
    const both = [...pair];
    if (both.length !== 2) throw new TypeError("Each entry must have a name and a value.");
    return [String(both[0]), String(both[1])];
  });
}

/** @type {(parameters: URLSearchParams, query: string, onChange: (query: string) => void) => void} */
let attach;

/** @extends {Entries<string>} */
export class URLSearchParams extends Entries {
  /** @type {((query: string) => void) | undefined} */
  #onChange;

  static {
    attach = (parameters, query, onChange) => {
      parameters._entries = host("parse query", query.slice(1));
      parameters.#onChange = onChange;
    };
  }

  /** @param {unknown} init */
  constructor(init = "") {
    super();
    if (typeof init === "object" && init !== null) this._entries = pairsOf(init);
    else if (init !== "") this._entries = host("parse query", String(init).replace(/^\?/, ""));
  }

  /** @protected @override @param {Pair[]} entries @returns {void} */
  _replace(entries) {
    this._entries = entries;
    this.#onChange?.(this.toString());
  }

  /** @returns {number} */
  get size() {
    return this._entries.length;
  }

  /** @param {unknown} name @param {unknown} value @returns {void} */
  append(name, value) {
    this._entries.push([String(name), String(value)]);
    this._replace(this._entries);
  }

  /** @param {unknown} name @param {unknown} value @returns {void} */
  set(name, value) {
    this._set([String(name), String(value)]);
  }

  /** @returns {void} */
  sort() {
    this._replace(this._entries.toSorted(([one], [other]) => Number(one > other) - Number(one < other)));
  }

  /** @override @returns {string} */
  toString() {
    return this._entries.map((pair) => pair.map((text) => host("escape for query", text)).join("=")).join("&");
  }
}

const PARTS = "href origin protocol username password host hostname port pathname search hash".split(" ");
const SEARCH = PARTS.indexOf("search");

/** @param {unknown} url @param {unknown} [base] @returns {string[] | null} */
function parse(url, base) {
  return host("parse url", String(url), base === undefined ? undefined : String(base));
}

/** @param {unknown} url @param {unknown} [base] @returns {string[]} */
function parseOrThrow(url, base) {
  const parts = parse(url, base);
  if (!parts) throw new TypeError(`Invalid URL: ${String(url)}`);
  return parts;
}

export class URL {
  #parts;
  /** @type {URLSearchParams | undefined} */
  #parameters;

  static {
    PARTS.forEach((name, index) => {
      /** @this {URL} @returns {string | undefined} */
      function get() {
        return this.#parts[index];
      }
      /** @this {URL} @param {unknown} value @returns {void} */
      function set(value) {
        this.#parts = name === "href" ? parseOrThrow(value) : host("change url", String(this), name, String(value));
        if (this.#parameters) this.#attach(this.#parameters);
      }
      const accessors = name === "origin" ? { get } : { get, set };
      Object.defineProperty(this.prototype, name, { ...accessors, enumerable: true, configurable: true });
    });
  }

  /** @param {unknown} url @param {unknown} [base] */
  constructor(url, base) {
    this.#parts = parseOrThrow(url, base);
  }

  /** @param {unknown} url @param {unknown} [base] @returns {boolean} */
  static canParse(url, base) {
    return parse(url, base) !== null;
  }

  /** @param {unknown} url @param {unknown} [base] @returns {URL | null} */
  static parse(url, base) {
    return URL.canParse(url, base) ? new URL(url, base) : null;
  }

  /** @returns {URLSearchParams} */
  get searchParams() {
    return (this.#parameters ??= this.#attach(new URLSearchParams()));
  }

  /** @returns {string} */
  toString() {
    return this.#parts[0] ?? "";
  }

  /** @returns {string} */
  toJSON() {
    return this.toString();
  }

  /** @param {URLSearchParams} parameters @returns {URLSearchParams} */
  #attach(parameters) {
    attach(parameters, this.#parts[SEARCH] ?? "", (query) => {
      this.#parts = host("change url", this.toString(), "search", query);
    });
    return parameters;
  }
}
