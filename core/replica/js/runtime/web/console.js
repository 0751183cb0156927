// `console`, and how it shows values.

import { host } from "./host.js";
import { explain } from "./unavailable.js";

const DEPTH_MAX = 4;
const ITEMS_MAX = 100;

/** With the app's own lines of its stack. @param {unknown} error @returns {string} */
export function describeError(error) {
  if (!(error instanceof Error)) return show(error, 0);
  const frames = String(error.stack ?? "").split("\n");
  const own = frames.filter((frame) => frame.startsWith("    at ") && !/\/troika\/|\(native\)/.test(frame));
  return [`${error.name}: ${explain(error) ?? error.message}`, ...own].join("\n");
}

/** @param {unknown} value @param {number} depth @returns {string} */
function show(value, depth) {
  if (typeof value === "string") return depth > 0 ? JSON.stringify(value) : value;
  if (typeof value === "function") return `[Function ${value.name}]`;
  if (typeof value !== "object" || value === null)
    return typeof value === "bigint" ? `${String(value)}n` : String(value);
  if (value instanceof Error) return describeError(value);
  if (value instanceof RegExp) return String(value);
  if ("toJSON" in value && typeof value.toJSON === "function") return show(value.toJSON(), depth);
  if (depth >= DEPTH_MAX) return "…";
  const kind = value.constructor === Object || Array.isArray(value) ? "" : `${value.constructor?.name ?? "Object"} `;
  const isList = Symbol.iterator in value && !("next" in value);
  /** @type {string[]} */
  const items = [];
  for (const item of isList ? /** @type {Iterable<unknown>} */ (value) : Object.keys(value)) {
    if (items.length === ITEMS_MAX) {
      items.push("…");
      break;
    }
    items.push(
      isList ? show(item, depth + 1) : `${String(item)}: ${show(Reflect.get(value, String(item)), depth + 1)}`,
    );
  }
  return isList ? `${kind}[${items.join(", ")}]` : `${kind}{${items.join(", ")}}`;
}

/** @param {"info" | "warning" | "error"} severity @returns {(...values: unknown[]) => void} */
function logger(severity) {
  return (...values) => {
    const first = values.length > 0 ? show(values.shift(), 0) : "";
    const fill = (/** @type {string} */ mark) => (values.length > 0 ? show(values.shift(), 0) : mark);
    host("log", severity, [first.replace(/%[sdifoO]/g, fill), ...values.map((value) => show(value, 0))].join(" "));
  };
}

export const console = {
  log: logger("info"),
  info: logger("info"),
  debug: logger("info"),
  dir: logger("info"),
  table: logger("info"),
  trace: logger("info"),
  warn: logger("warning"),
  error: logger("error"),

  /** @param {unknown} condition @param {unknown[]} values @returns {void} */
  assert(condition, ...values) {
    if (!condition) console.error("Assertion failed", ...values);
  },
};
