// What an app finds on `globalThis`, besides the language's own.

import "./locales.js";
import { Blob, File } from "./blob.js";
import { structuredClone } from "./clone.js";
import { console } from "./console.js";
import { CryptoKey, crypto } from "./crypto.js";
import { TextDecoder, TextEncoder } from "./encoding.js";
import { FormData } from "./form.js";
import { Headers } from "./headers.js";
import { host } from "./host.js";
import { Request, Response } from "./messages.js";
import { ReadableStream } from "./stream.js";
import { FUNCTIONS, Unavailable } from "./unavailable.js";
import { URL, URLSearchParams } from "./url.js";

const classes = {
  Blob,
  CryptoKey,
  File,
  FormData,
  Headers,
  ReadableStream,
  Request,
  Response,
  TextDecoder,
  TextEncoder,
  URL,
  URLSearchParams,
};

for (const [name, { prototype }] of Object.entries(classes)) {
  Object.defineProperty(prototype, Symbol.toStringTag, { value: name, configurable: true });
}

Object.assign(globalThis, classes, {
  console,
  crypto,
  structuredClone,
  self: globalThis,
  navigator: { userAgent: "Troika" },
  performance: { timeOrigin: 0, now: Date.now },
  queueMicrotask: (/** @type {() => void} */ job) => void Promise.resolve().then(() => void job()),
  clearTimeout: () => undefined,
  clearInterval: () => undefined,
});

Math.random = () => host("random");

for (const [name, why] of Object.entries(FUNCTIONS)) {
  Reflect.set(globalThis, name, function () {
    throw new Unavailable(name, why);
  });
}
