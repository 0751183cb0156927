// Converts between text and the base64 in which the API carries keys and values.

import { fromBase64, toBase64, toHex, utf8 } from "../../crypto/bytes";

export function encoded(text: string): string {
  return toBase64(utf8(text));
}

/** The value as text, or null if a text field would change its bytes. */
export function editable(base64: string): string | null {
  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(fromBase64(base64));
  return encoded(text) === base64 && !/[^\P{Cc}\t\n]/u.test(text) ? text : null;
}

/** The value on one line, with unprintable bytes escaped. If `isTruncated`, it may end inside a character. */
export function shown(base64: string, isTruncated = false): string {
  const bytes = fromBase64(base64);
  const escape = (codes: Uint8Array): string => toHex(codes).replace(/../g, "\\x$&");
  try {
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: isTruncated });
    return (
      text.replace(/\p{C}/gu, (character) => (character === "\n" ? "\\n" : escape(utf8(character)))) +
      (isTruncated ? "…" : "")
    );
  } catch {
    const ascii = (byte: number): string =>
      byte >= 32 && byte < 127 ? String.fromCharCode(byte) : escape(Uint8Array.of(byte));
    return Array.from(bytes, ascii).join("") + (isTruncated ? "…" : "");
  }
}
