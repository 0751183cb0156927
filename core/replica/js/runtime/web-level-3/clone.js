import { Blob } from "./blob.js";
import { view } from "./bytes.js";

/** @param {unknown} value @returns {unknown} */
export function structuredClone(value) {
  return clone(value, new Map());
}

/** @param {unknown} value @param {Map<object, unknown>} seen @returns {unknown} */
function clone(value, seen) {
  if (typeof value === "function" || typeof value === "symbol") {
    throw new DOMException(`A ${typeof value} cannot be cloned.`, "DataCloneError");
  }
  if (typeof value !== "object" || value === null || value instanceof Blob) return value;
  if (seen.has(value)) return seen.get(value);
  const copy = shell(value);
  seen.set(value, copy);
  if (value instanceof Map && copy instanceof Map) {
    for (const [key, item] of value) copy.set(clone(key, seen), clone(item, seen));
  } else if (value instanceof Set && copy instanceof Set) {
    for (const item of value) copy.add(clone(item, seen));
  } else if (!ArrayBuffer.isView(value)) {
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
  if (value instanceof Map) return new Map();
  if (value instanceof Set) return new Set();
  if (value instanceof Date) return new Date(value);
  if (value instanceof RegExp) return new RegExp(value);
  if (value instanceof ArrayBuffer) return value.slice(0);
  if (ArrayBuffer.isView(value)) return Reflect.construct(value.constructor, [view(value).slice().buffer]);
  if (value instanceof Error) return Reflect.construct(value.constructor, [value.message]);
  return {};
}
