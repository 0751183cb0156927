// An administrator's key file: an Ed25519 key in PEM, as OpenSSL reads and writes it, with or without a passphrase.

import { type Bytes, fromBase64, random, toBase64, utf8 } from "./bytes";
import { decodeEncryptedKey, decodeSeed, encodeEncryptedKey, encodePrivateKey } from "./pkcs8";

const ITERATIONS = 600_000;
const ITERATIONS_MAX = 10_000_000;
const NOT_A_KEY = "That is not an administrator's key. It must be an Ed25519 private key in PEM.";

export async function encryptKeyFile(seed: Bytes, passphrase: string): Promise<string> {
  const [salt, iv] = [random(16), random(16)];
  const key = await deriveKey(passphrase.normalize("NFC"), salt, ITERATIONS);
  const encrypted = await crypto.subtle.encrypt({ name: "AES-CBC", iv }, key, encodePrivateKey("Ed25519", seed));
  const der = encodeEncryptedKey({ salt, iterations: ITERATIONS, iv, ciphertext: new Uint8Array(encrypted) });
  const body = toBase64(der).replace(/.{1,64}/g, "$&\n");
  return `-----BEGIN ENCRYPTED PRIVATE KEY-----\n${body}-----END ENCRYPTED PRIVATE KEY-----\n`;
}

export function isEncrypted(pem: string): boolean {
  return /BEGIN\sENCRYPTED/.test(pem);
}

/** Returns the key's seed. */
export async function parseKeyFile(pem: string, passphrase: string): Promise<Bytes> {
  const body = /-----BEGIN\s(?:ENCRYPTED\s)?PRIVATE\sKEY-----([^-]*)-----END/.exec(pem)?.[1] ?? "";
  let der: Bytes;
  try {
    der = fromBase64(body.replace(/[^A-Za-z0-9+/]/g, ""));
  } catch {
    throw new Error(NOT_A_KEY);
  }
  const seed = isEncrypted(pem) ? await decryptSeed(der, passphrase) : decodeSeed(der);
  if (!seed) throw new Error(NOT_A_KEY);
  return seed;
}

async function decryptSeed(der: Bytes, passphrase: string): Promise<Bytes> {
  const encrypted = decodeEncryptedKey(der);
  if (!encrypted || encrypted.iterations < 1 || encrypted.iterations > ITERATIONS_MAX) {
    throw new Error("That key is damaged, or uses another cipher. `openssl pkcs8 -topk8 -v2 aes256` converts it.");
  }
  const { salt, iterations, iv, ciphertext } = encrypted;
  // The console normalizes a passphrase, but other programs use it as it was typed.
  for (const spelling of new Set([passphrase.normalize("NFC"), passphrase])) {
    const key = await deriveKey(spelling, salt, iterations);
    const plain = await crypto.subtle.decrypt({ name: "AES-CBC", iv }, key, ciphertext).catch(() => null);
    const seed = plain && decodeSeed(new Uint8Array(plain));
    if (seed) return seed;
  }
  throw new Error("That passphrase does not decrypt the key, or it is not an Ed25519 key.");
}

async function deriveKey(passphrase: string, salt: Bytes, iterations: number): Promise<CryptoKey> {
  const material = await crypto.subtle.importKey("raw", utf8(passphrase), "PBKDF2", false, ["deriveKey"]);
  const derivation = { name: "PBKDF2", hash: "SHA-256", salt, iterations };
  return crypto.subtle.deriveKey(derivation, material, { name: "AES-CBC", length: 256 }, false, ["encrypt", "decrypt"]);
}
