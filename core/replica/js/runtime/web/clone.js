import { Blob } from "./blob.js";
import { Body } from "./body.js";
import { view } from "./bytes.js";
import { CryptoKey } from "./crypto.js";
import { Headers } from "./headers.js";
import { ReadableStream } from "./stream.js";
import { Unavailable } from "./unavailable.js";
import { Entries, URL } from "./url.js";

/** What these hold is not in their properties, so a copy would be empty. */
const OPAQUE = [Body, Entries, Headers, Promise, ReadableStream, URL, WeakMap, WeakRef, WeakSet];
const BOXES = [BigInt, Boolean, Number, String];

/** @param {unknown} value @param {{transfer?: unknown[]}} [options] @returns {unknown} */
export function structuredClone(value, options) {
  if (options?.transfer?.length) throw new Unavailable("The option transfer", "structuredClone() only copies");
  return clone(value, new Map());
}

/** @param {unknown} value @param {Map<object, unknown>} seen @returns {unknown} */
function clone(value, seen) {
  if (typeof value === "function" || typeof value === "symbol") {
    throw new DOMException(`A ${typeof value} cannot be cloned.`, "DataCloneError");
  }
  if (typeof value !== "object" || value === null || value instanceof Blob || value instanceof CryptoKey) return value;
  if (seen.has(value)) return seen.get(value);
  const copy = shell(value);
  seen.set(value, copy);
  if (value instanceof Map && copy instanceof Map) {
    for (const [key, item] of value) copy.set(clone(key, seen), clone(item, seen));
  } else if (value instanceof Set && copy instanceof Set) {
    for (const item of value) copy.add(clone(item, seen));
  } else if (!ArrayBuffer.isView(value) && !(value instanceof String)) {
    if (value instanceof Error && "cause" in value) {
      Object.defineProperty(copy, "cause", { value: clone(value.cause, seen), writable: true, configurable: true });
    }
    for (const [key, item] of Object.entries(value)) {
      Object.defineProperty(copy, key, {
        value: clone(item, seen),
        enumerable: true,
        writable: true,
        configurable: true,
      });
    }
  }
  return copy;
}

/** Of the same kind, without what it holds. @param {object} value @returns {object} */
function shell(value) {
  if (Array.isArray(value)) return new Array(value.length);
  if (Object.getPrototypeOf(value) === Object.prototype) return {};
  if (value instanceof Map) return new Map();
  if (value instanceof Set) return new Set();
  if (value instanceof Date) return new Date(value);
  if (value instanceof RegExp) return new RegExp(value);
  if (value instanceof ArrayBuffer) return value.slice(0);
  if (ArrayBuffer.isView(value)) return Reflect.construct(value.constructor, [view(value).slice().buffer]);
  if (value instanceof DOMException) return new DOMException(value.message, value.name);
  // A subclass's constructor may take other arguments than a message.
  if (value instanceof Error) return Reflect.construct(Error, [value.message], value.constructor);
  if (BOXES.some((kind) => value instanceof kind)) return Object(value.valueOf());
  if (OPAQUE.some((kind) => value instanceof kind)) {
    throw new DOMException(`A ${value.constructor.name} cannot be cloned.`, "DataCloneError");
  }
  return {};
}
