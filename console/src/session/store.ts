// Browser storage. The key file is stored encrypted. The decrypted key is held only by this tab, until the session ends.

import { type Bytes, fromHex, toHex } from "../crypto/bytes";

const IDLE_MS = 30 * 60_000;
const LIFETIME_MS = 12 * 60 * 60_000;
const KEY_FILE = "troika.key";
const SESSION = "troika.session";

interface Stored {
  seed: string;
  began: number;
  touched: number;
}

export function readJson(storage: Storage, name: string): unknown {
  try {
    return JSON.parse(storage.getItem(name) ?? "null");
  } catch {
    return null;
  }
}

export function storedKeyFile(): string | null {
  return localStorage.getItem(KEY_FILE);
}

export function storeKeyFile(encryptedPem: string): void {
  localStorage.setItem(KEY_FILE, encryptedPem);
}

export function beginSession(seed: Bytes): void {
  write({ seed: toHex(seed), began: Date.now(), touched: Date.now() });
}

export function endSession(): void {
  sessionStorage.removeItem(SESSION);
}

/** The seed, unless the session has expired. */
export function sessionSeed(): Bytes | null {
  const stored = live();
  return stored && fromHex(stored.seed);
}

export function touchSession(): void {
  const stored = live();
  if (stored) write({ ...stored, touched: Date.now() });
}

function live(): Stored | null {
  const stored = readJson(sessionStorage, SESSION) as Stored | null;
  if (stored && Date.now() < Math.min(stored.touched + IDLE_MS, stored.began + LIFETIME_MS)) return stored;
  endSession();
  return null;
}

function write(stored: Stored): void {
  sessionStorage.setItem(SESSION, JSON.stringify(stored));
}
