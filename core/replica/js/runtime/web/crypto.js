// `crypto`: random values, digests, HMAC and PBKDF2.

import { view } from "./bytes.js";
import { host } from "./host.js";
import { Unavailable } from "./unavailable.js";

/** @typedef {{name: string, hash?: Algorithm, length?: number, salt?: unknown, iterations?: number}} Parameters */
/** @typedef {string | Parameters} Algorithm */

const HASHES = ["SHA-1", "SHA-256", "SHA-384", "SHA-512"];
const OFFER = "crypto.subtle has SHA-1 and SHA-2 digests, and HMAC and PBKDF2 with raw keys";

/** @type {(key: unknown, algorithm: Algorithm, usage?: string) => Uint8Array} */
let secretOf;

export class CryptoKey {
  #secret;
  type = "secret";

  static {
    secretOf = (key, algorithm, usage) => {
      if (!(key instanceof CryptoKey)) throw new TypeError("This takes a CryptoKey.");
      const isAllowed = usage ? key.usages.includes(usage) : key.extractable;
      if (key.algorithm.name === nameOf(algorithm) && isAllowed) return key.#secret;
      throw new DOMException(`This key is not meant to ${usage ?? "be exported"}.`, "InvalidAccessError");
    };
  }

  /** @param {Uint8Array} secret @param {Algorithm} algorithm @param {boolean} extractable @param {string[]} usages */
  constructor(secret, algorithm, extractable, usages) {
    const name = require(algorithm, ["HMAC", "PBKDF2"]);
    this.#secret = secret;
    /** @type {Parameters} */
    this.algorithm =
      name === "HMAC" ? { name, hash: { name: hashOf(algorithm) }, length: 8 * secret.length } : { name };
    this.extractable = extractable;
    this.usages = [...usages];
  }
}

/** @param {Algorithm | undefined} algorithm @returns {string} */
function nameOf(algorithm) {
  return String(typeof algorithm === "object" ? algorithm.name : algorithm).toUpperCase();
}

/** @param {Algorithm | undefined} algorithm @param {string[]} offered @returns {string} */
function require(algorithm, offered) {
  if (offered.includes(nameOf(algorithm))) return nameOf(algorithm);
  throw new Unavailable("That algorithm or format", OFFER);
}

/** @param {Algorithm} algorithm @returns {string} */
function hashOf(algorithm) {
  return require(typeof algorithm === "object" ? algorithm.hash : undefined, HASHES);
}

/** @param {Algorithm} algorithm @param {CryptoKey} key @param {unknown} data @param {string} usage @returns {Uint8Array} */
function tag(algorithm, key, data, usage) {
  const secret = secretOf(key, require(algorithm, ["HMAC"]), usage);
  return host("hmac", hashOf(key.algorithm), secret, view(data));
}

/** An empty key or hash would match any other. @param {number} bits @returns {number} */
function wholeBytes(bits) {
  if (bits > 0 && bits % 8 === 0) return bits / 8;
  throw new DOMException("The bits must make one or more whole bytes.", "OperationError");
}

/** @param {Uint8Array} one @param {Uint8Array} other @returns {boolean} */
function areEqual(one, other) {
  return (
    one.reduce((differences, byte, index) => differences | (byte ^ (other[index] ?? 0)), one.length ^ other.length) ===
    0
  );
}

const subtle = {
  /** @param {Algorithm} algorithm @param {unknown} data @returns {Promise<ArrayBufferLike>} */
  async digest(algorithm, data) {
    return host("digest", require(algorithm, HASHES), view(data)).buffer;
  },

  /** @param {string} format @param {unknown} secret @param {Algorithm} algorithm @param {boolean} extractable @param {string[]} usages @returns {Promise<CryptoKey>} */
  async importKey(format, secret, algorithm, extractable, usages) {
    require(format, ["RAW"]);
    // A secret that was never set would otherwise sign with a key that anyone knows.
    if (view(secret).length === 0 && nameOf(algorithm) === "HMAC")
      throw new DOMException("The key is empty.", "DataError");
    if (typeof algorithm === "object" && (algorithm.length ?? 8 * view(secret).length) !== 8 * view(secret).length)
      throw new DOMException("The length must be that of the key, in bits.", "DataError");
    return new CryptoKey(view(secret).slice(), algorithm, extractable, usages);
  },

  /** @param {Parameters} algorithm @param {boolean} extractable @param {string[]} usages @returns {Promise<CryptoKey>} */
  async generateKey(algorithm, extractable, usages) {
    require(algorithm, ["HMAC"]);
    const bits = algorithm.length ?? (HASHES.indexOf(hashOf(algorithm)) < 2 ? 512 : 1024);
    return new CryptoKey(host("random bytes", wholeBytes(bits)), algorithm, extractable, usages);
  },

  /** @param {string} format @param {CryptoKey} key @returns {Promise<ArrayBuffer>} */
  async exportKey(format, key) {
    require(format, ["RAW"]);
    return secretOf(key, "HMAC").slice().buffer;
  },

  /** @param {Algorithm} algorithm @param {CryptoKey} key @param {unknown} data @returns {Promise<ArrayBufferLike>} */
  async sign(algorithm, key, data) {
    return tag(algorithm, key, data, "sign").buffer;
  },

  /** @param {Algorithm} algorithm @param {CryptoKey} key @param {unknown} signature @param {unknown} data @returns {Promise<boolean>} */
  async verify(algorithm, key, signature, data) {
    return areEqual(tag(algorithm, key, data, "verify"), view(signature));
  },

  /** @param {Parameters} algorithm @param {CryptoKey} key @param {number} bits @returns {Promise<ArrayBufferLike>} */
  async deriveBits(algorithm, key, bits) {
    const password = secretOf(key, require(algorithm, ["PBKDF2"]), "deriveBits");
    return host(
      "pbkdf2",
      hashOf(algorithm),
      password,
      view(algorithm.salt),
      algorithm.iterations ?? 0,
      wholeBytes(bits),
    ).buffer;
  },

  /** @param {unknown} one @param {unknown} other @returns {boolean} */
  timingSafeEqual(one, other) {
    return areEqual(view(one), view(other));
  },
};

for (const name of ["encrypt", "decrypt", "deriveKey", "wrapKey", "unwrapKey"]) {
  Reflect.set(subtle, name, () => Promise.reject(new Unavailable(`crypto.subtle.${name}`, OFFER)));
}

export const crypto = {
  subtle,

  /** @template {ArrayBufferView} T @param {T} array @returns {T} */
  getRandomValues(array) {
    view(array).set(host("random bytes", array.byteLength));
    return array;
  },

  /** @returns {string} */
  randomUUID() {
    const stamp = (/** @type {number} */ byte, /** @type {number} */ index) =>
      index === 6 ? (byte & 0x0f) | 0x40 : index === 8 ? (byte & 0x3f) | 0x80 : byte;
    const hex = Array.from(host("random bytes", 16).map(stamp), (byte) => byte.toString(16).padStart(2, "0")).join("");
    return hex.replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  },
};
