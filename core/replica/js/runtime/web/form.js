import { Blob, File, bytesOf } from "./blob.js";
import { join, toText } from "./bytes.js";
import { host } from "./host.js";
import { Entries } from "./url.js";

/** @typedef {import("./host.js").Data} Data */

/** @extends {Entries<string | File>} */
export class FormData extends Entries {
  /** @param {unknown} name @param {unknown} value @param {string} [fileName] @returns {void} */
  append(name, value, fileName) {
    this._entries.push(entry(name, value, fileName));
  }

  /** @param {unknown} name @param {unknown} value @param {string} [fileName] @returns {void} */
  set(name, value, fileName) {
    this._set(entry(name, value, fileName));
  }
}

/** @param {unknown} name @param {unknown} value @param {string} [fileName] @returns {[string, string | File]} */
function entry(name, value, fileName) {
  if (!(value instanceof Blob)) return [String(name), String(value)];
  if (value instanceof File && fileName === undefined) return [String(name), value];
  return [String(name), new File([value], fileName ?? "blob", { type: value.type })];
}

/** @param {string} type @param {Data} body @returns {FormData} */
export function parseForm(type, body) {
  const form = new FormData();
  const unescape = (/** @type {string} */ name) => name.replace(/%(22|0D|0A)/g, decodeURIComponent);
  if (/^application\/x-www-form-urlencoded\b/i.test(type)) {
    for (const [name, value] of host("parse query", body)) form.append(name, value);
  } else if (/^multipart\/form-data\b/i.test(type)) {
    for (const [name, bytes, fileName, kind] of host("parse multipart", type, body)) {
      const value =
        fileName === null ? toText(bytes) : new File([bytes], unescape(fileName), { type: kind ?? "text/plain" });
      form.append(unescape(name), value);
    }
  } else {
    throw new TypeError("The body is no form: its Content-Type must be that of one.");
  }
  return form;
}

/** @param {FormData} form @returns {[Uint8Array, string]} The body and its type. */
export function serializeForm(form) {
  const quote = (/** @type {string} */ name) => `"${name.replace(/["\r\n]/g, encodeURIComponent)}"`;
  const parts = Array.from(form, ([name, value]) => {
    const head = `\r\nContent-Disposition: form-data; name=${quote(name)}`;
    if (typeof value === "string") return join([head, "\r\n\r\n", value.replace(/\r\n?|\n/g, "\r\n"), "\r\n"]);
    const type = value.type || "application/octet-stream";
    return join([`${head}; filename=${quote(value.name)}\r\nContent-Type: ${type}\r\n\r\n`, bytesOf(value), "\r\n"]);
  });
  // No form can hold its own digest.
  const boundary = host("digest", "SHA-256", join(parts))
    .slice(0, 16)
    .reduce((hex, byte) => hex + byte.toString(16), "");
  const body = join([...parts.flatMap((part) => [`--${boundary}`, part]), `--${boundary}--\r\n`]);
  return [body, `multipart/form-data; boundary=${boundary}`];
}
