import { isBuffer, join, toText, view } from "./bytes.js";
import { streamOf } from "./stream.js";

/** @type {(blob: Blob) => Uint8Array} */
export let bytesOf;

export class Blob {
  #bytes;

  static {
    bytesOf = (blob) => blob.#bytes;
  }

  /** @param {Iterable<unknown>} parts @param {{type?: string}} options */
  constructor(parts = [], { type = "" } = {}) {
    const data = Array.from(parts, (part) =>
      part instanceof Blob ? part.#bytes : isBuffer(part) ? view(part) : String(part),
    );
    this.#bytes = join(data);
    this.type = /^[ -~]*$/.test(type) ? String(type).toLowerCase() : "";
  }

  /** @returns {number} */
  get size() {
    return this.#bytes.length;
  }

  /** @param {number} [start] @param {number} [end] @param {string} type @returns {Blob} */
  slice(start, end, type = "") {
    return new Blob([this.#bytes.subarray(start, end)], { type });
  }

  /** @returns {Promise<string>} */
  async text() {
    return toText(this.#bytes);
  }

  /** @returns {Promise<Uint8Array>} */
  async bytes() {
    return this.#bytes.slice();
  }

  /** @returns {Promise<ArrayBuffer>} */
  async arrayBuffer() {
    return this.#bytes.slice().buffer;
  }

  /** @returns {import("./stream.js").ReadableStream} */
  stream() {
    return streamOf(this.#bytes);
  }
}

export class File extends Blob {
  #lastModified;

  /** @param {Iterable<unknown>} parts @param {unknown} name @param {{type?: string, lastModified?: number}} options */
  constructor(parts, name, options = {}) {
    super(parts, options);
    this.name = String(name);
    this.#lastModified = options.lastModified;
  }

  /** @returns {number} */
  get lastModified() {
    return this.#lastModified ?? Date.now();
  }
}
