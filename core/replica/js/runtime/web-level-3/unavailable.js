// What an app cannot have, and why.

const NETWORK = "an app has no network, because replicas could get different answers";
const TIMERS = "an app has no timers, because a request runs in one instant of the agreed time";
const NODE = "an app has the web's APIs, and not those of Node.js. Its secrets are in env";
const STREAMS = "a body is sent whole, once the replicas have agreed on it";
const BROWSER = "an app runs on the cluster, and not in a browser. Its data is in env.kv";

/** Calling one of these throws. @type {Record<string, string>} */
export const FUNCTIONS = {
  fetch: NETWORK,
  WebSocket: NETWORK,
  WebSocketPair: NETWORK,
  EventSource: NETWORK,
  setTimeout: TIMERS,
  setInterval: TIMERS,
  WritableStream: STREAMS,
  TransformStream: STREAMS,
  CompressionStream: "replicas could compress differently",
};

/** Libraries look for these to tell where they run, so they stay undefined. @type {Record<string, string>} */
const OTHERS = {
  XMLHttpRequest: NETWORK,
  setImmediate: TIMERS,
  AbortController: TIMERS,
  AbortSignal: TIMERS,
  process: NODE,
  require: NODE,
  module: "an app is an ES module, with `export default`",
  Buffer: NODE,
  window: BROWSER,
  document: BROWSER,
  localStorage: BROWSER,
  addEventListener: "an app is an ES module, with `export default { fetch }`",
  caches: "Troika caches a GET by itself",
  Intl: "the interpreter has no data on locales",
  WebAssembly: "the interpreter runs only JavaScript",
  Atomics: "an app has one thread",
  Worker: "an app has one thread",
};

export class Unavailable extends Error {
  /** @param {string} what @param {string} why */
  constructor(what, why) {
    super(`${what} is unavailable: ${why}.`);
    this.name = "NotSupportedError";
  }
}

/** Says why, if the error comes from using something unavailable. @param {unknown} error @returns {string | undefined} */
export function explain(error) {
  if (error instanceof Unavailable) return error.message;
  if (!(error instanceof ReferenceError)) return undefined;
  const name = /^(\w+) is not defined$/.exec(error.message)?.[1] ?? "";
  return Object.hasOwn(OTHERS, name) ? new Unavailable(name, OTHERS[name] ?? "").message : undefined;
}
