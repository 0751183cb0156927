// QuickJS has no data on locales or time zones, and ignores the arguments that name one. Here they are an error.

import { LOCALES, Unavailable } from "./unavailable.js";

/** @typedef {(this: unknown, ...values: unknown[]) => unknown} Method */

/** The languages that change case by Unicode's default rules, which QuickJS has. */
const DEFAULT_CASING = /^(?!az|el|hy|lt|tr)[a-z]{2}\b/i;

/** @param {object} prototype @param {string} name @param {(...values: unknown[]) => boolean} isSupported @returns {void} */
function restrict(prototype, name, isSupported) {
  const original = /** @type {Method} */ (Reflect.get(prototype, name));
  /** @type {Method} */
  function value(first, second, third) {
    if (!isSupported(first, second, third)) throw new Unavailable(`${name}() with a locale or options`, LOCALES);
    return original.call(this, first);
  }
  Object.defineProperties(value, { name: { value: name }, length: { value: original.length } });
  Object.defineProperty(prototype, name, { value, writable: true, configurable: true });
}

/** @param {unknown} locale @param {unknown} options @returns {boolean} */
function isDefault(locale, options) {
  return locale === undefined && options === undefined;
}

const TypedArray = Object.getPrototypeOf(Uint8Array);
for (const { prototype } of [Array, BigInt, Date, Number, TypedArray]) restrict(prototype, "toLocaleString", isDefault);
for (const name of ["toLocaleDateString", "toLocaleTimeString"]) restrict(Date.prototype, name, isDefault);
for (const name of ["toLocaleLowerCase", "toLocaleUpperCase"]) {
  restrict(String.prototype, name, (locale) => locale === undefined || DEFAULT_CASING.test(String(locale)));
}
restrict(String.prototype, "localeCompare", (_, locale, options) => isDefault(locale, options));
