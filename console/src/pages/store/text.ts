// Keys and values are bytes, and travel as base64. Most are text.

import { fromBase64, toBase64, toHex, utf8 } from "../../crypto/bytes";

export function encoded(text: string): string {
  return toBase64(utf8(text));
}

/** Nothing unless a text field would give the same bytes back. */
export function editable(base64: string): string | null {
  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(fromBase64(base64));
  return encoded(text) === base64 && !/[^\P{Cc}\t\n]/u.test(text) ? text : null;
}

/** On one line, with what is no text spelt out. `isCut` says that it may end inside a character. */
export function shown(base64: string, isCut = false): string {
  const bytes = fromBase64(base64);
  const spelt = (codes: Uint8Array): string => toHex(codes).replace(/../g, "\\x$&");
  try {
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: isCut });
    return text.replace(/\p{C}/gu, (unseen) => (unseen === "\n" ? "\\n" : spelt(utf8(unseen)))) + (isCut ? "…" : "");
  } catch {
    const ascii = (byte: number): string =>
      byte >= 32 && byte < 127 ? String.fromCharCode(byte) : spelt(Uint8Array.of(byte));
    return Array.from(bytes, ascii).join("") + (isCut ? "…" : "");
  }
}
