import { join, view } from "./bytes.js";
import { host } from "./host.js";
import { Unavailable } from "./unavailable.js";

export class TextEncoder {
  /** @returns {string} */
  get encoding() {
    return "utf-8";
  }

  /** @param {unknown} text @returns {Uint8Array} */
  encode(text = "") {
    return host("encode", String(text));
  }

  /** @param {string} text @param {Uint8Array} target @returns {{read: number, written: number}} */
  encodeInto(text, target) {
    const bytes = this.encode(text);
    let written = Math.min(bytes.length, target.length);
    while (isContinuation(bytes[written])) written--;
    target.set(bytes.subarray(0, written));
    return { read: host("decode", "utf-8", bytes.subarray(0, written)).length, written };
  }
}

export class TextDecoder {
  /** @type {Uint8Array | undefined} The start of a character that the last piece cut off. */
  #rest;
  #hasBegun = false;

  /** @param {unknown} label @param {{fatal?: boolean, ignoreBOM?: boolean}} options */
  constructor(label = "utf-8", options = {}) {
    const encoding = host("encoding", String(label));
    if (encoding === null) throw new RangeError(`There is no encoding "${String(label)}".`);
    this.encoding = encoding;
    this.fatal = Boolean(options.fatal);
    this.ignoreBOM = Boolean(options.ignoreBOM);
  }

  /** @param {unknown} buffer @param {{stream?: boolean}} options @returns {string} */
  decode(buffer = new Uint8Array(), { stream = false } = {}) {
    if (stream && this.encoding !== "utf-8") throw new Unavailable("Decoding in pieces", "it works only for UTF-8");
    const bytes = this.#rest ? join([this.#rest, view(buffer)]) : view(buffer);
    const end = stream ? endOfWholeCharacters(bytes) : bytes.length;
    const mayHaveMark = !this.#hasBegun && !this.ignoreBOM && this.encoding.startsWith("utf-");
    this.#rest = stream ? bytes.slice(end) : undefined;
    this.#hasBegun = stream && (this.#hasBegun || end > 0);
    const text = host("decode", this.encoding, bytes.subarray(0, end), this.fatal ? 1 : 0);
    return mayHaveMark && text[0] === "\ufeff" ? text.slice(1) : text;
  }
}

/** @param {number | undefined} byte @returns {boolean} */
function isContinuation(byte = 0) {
  return (byte & 0xc0) === 0x80;
}

/** @param {Uint8Array} bytes @returns {number} */
function endOfWholeCharacters(bytes) {
  let start = bytes.length - 1;
  while (start > bytes.length - 4 && isContinuation(bytes[start])) start--;
  const length = Math.clz32(~((bytes[start] ?? 0) << 24));
  return start + length > bytes.length ? start : bytes.length;
}
