// Byte arrays and their text encodings.

import { concatBytes } from "@noble/hashes/utils";
import { hex } from "@scure/base";

export type Bytes = Uint8Array<ArrayBuffer>;

export function utf8(text: string): Bytes {
  return new TextEncoder().encode(text);
}

export function concat(...parts: ArrayLike<number>[]): Bytes {
  return concatBytes(...parts.map((part) => (part instanceof Uint8Array ? part : Uint8Array.from(part)))) as Bytes;
}

export function toHex(bytes: Uint8Array): string {
  return hex.encode(bytes);
}

export function fromHex(text: string): Bytes {
  return new Uint8Array(hex.decode(text));
}

export function toBase64(bytes: Uint8Array): string {
  const STEP = 0x4000;
  let text = "";
  for (let start = 0; start < bytes.length; start += STEP) {
    text += Reflect.apply(String.fromCharCode, null, bytes.subarray(start, start + STEP)) as string;
  }
  return btoa(text);
}

export function fromBase64(text: string): Bytes {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

export function random(length: number): Bytes {
  return crypto.getRandomValues(new Uint8Array(length));
}

export async function sha256(...parts: ArrayLike<number>[]): Promise<Bytes> {
  return new Uint8Array(await crypto.subtle.digest("SHA-256", concat(...parts)));
}

/** Decodes UTF-8, or UTF-16 with a byte order mark. Other encodings are rejected, because a guess could corrupt the text. */
export async function readText(file: Blob, name = file instanceof File ? file.name : "The file"): Promise<string> {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[toHex(bytes.subarray(0, 2))] ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`${name} is not valid ${encoding.toUpperCase()}. Save it as UTF-8.`);
  }
}
