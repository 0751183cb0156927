// Between text, bytes and buffers.

import { host } from "./host.js";

/** @typedef {import("./host.js").Data} Data */

/** @param {unknown} value @returns {value is ArrayBuffer | ArrayBufferView} */
export function isBuffer(value) {
  return value instanceof ArrayBuffer || ArrayBuffer.isView(value);
}

/** Shares the buffer's memory. @param {unknown} buffer @returns {Uint8Array} */
export function view(buffer) {
  if (!isBuffer(buffer)) throw new TypeError("This takes an ArrayBuffer or a typed array.");
  if (buffer instanceof ArrayBuffer) return new Uint8Array(buffer);
  return new Uint8Array(buffer.buffer, buffer.byteOffset, buffer.byteLength);
}

/** @param {Data} data @returns {Uint8Array} */
export function toBytes(data) {
  return typeof data === "string" ? host("encode", data) : data;
}

/** @param {Data} data @returns {string} */
export function toText(data) {
  const text = typeof data === "string" ? data.toWellFormed() : host("decode", "utf-8", data);
  return text[0] === "\ufeff" ? text.slice(1) : text;
}

/** @param {Data[]} pieces @returns {Uint8Array} */
export function join(pieces) {
  const all = pieces.map(toBytes);
  const joined = new Uint8Array(all.reduce((length, piece) => length + piece.length, 0));
  let offset = 0;
  for (const piece of all) {
    joined.set(piece, offset);
    offset += piece.length;
  }
  return joined;
}
