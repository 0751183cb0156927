// An Ed25519 key in PEM, as OpenSSL reads and writes it: PKCS #8, plain or under PBKDF2 and AES-256-CBC.

import { type Bytes, concat, fromBase64, fromHex, random, toBase64, toHex, utf8 } from "./bytes";
import { toPkcs8 } from "./keys";

const ITERATIONS = 600_000;
const ITERATIONS_MAX = 10_000_000;
const [INTEGER, OCTETS, NULL, OID, SEQUENCE] = [2, 4, 5, 6, 0x30];
const PBES2 = "2a864886f70d01050d";
const PBKDF2 = "2a864886f70d01050c";
const HMAC_SHA_256 = "2a864886f70d0209";
const AES_256_CBC = "60864801650304012a";
const ED25519 = "2b6570";
const NO_KEY = "That is no administrator's key. It should be an Ed25519 private key in PEM.";

export async function encryptKeyFile(seed: Bytes, passphrase: string): Promise<string> {
  const [salt, iv] = [random(16), random(16)];
  const key = await stretch(passphrase.normalize("NFC"), salt, ITERATIONS);
  const hidden = new Uint8Array(await crypto.subtle.encrypt({ name: "AES-CBC", iv }, key, toPkcs8("Ed25519", seed)));
  const named = (oid: string, parameters: Bytes): Bytes => der(SEQUENCE, der(OID, fromHex(oid)), parameters);
  const count = der(INTEGER, fromHex(ITERATIONS.toString(16).padStart(6, "0")));
  const derivation = named(PBKDF2, der(SEQUENCE, der(OCTETS, salt), count, named(HMAC_SHA_256, der(NULL))));
  const scheme = named(PBES2, der(SEQUENCE, derivation, named(AES_256_CBC, der(OCTETS, iv))));
  const body = toBase64(der(SEQUENCE, scheme, der(OCTETS, hidden))).replace(/.{1,64}/g, "$&\n");
  return `-----BEGIN ENCRYPTED PRIVATE KEY-----\n${body}-----END ENCRYPTED PRIVATE KEY-----\n`;
}

export function isEncrypted(pem: string): boolean {
  return /BEGIN\sENCRYPTED/.test(pem);
}

/** Returns the seed. */
export async function parseKeyFile(pem: string, passphrase: string): Promise<Bytes> {
  const body = /-----BEGIN\s(?:ENCRYPTED\s)?PRIVATE\sKEY-----([^-]*)-----END/.exec(pem)?.[1] ?? "";
  let bytes: Bytes;
  try {
    bytes = fromBase64(body.replace(/[^A-Za-z0-9+/]/g, ""));
  } catch {
    throw new Error(NO_KEY);
  }
  const [, curve, wrapped] = leaves(isEncrypted(pem) ? await decrypt(bytes, passphrase) : bytes);
  if (!curve || toHex(curve) !== ED25519 || wrapped?.length !== 34) throw new Error(NO_KEY);
  return wrapped.slice(2);
}

async function decrypt(bytes: Bytes, passphrase: string): Promise<Bytes> {
  const all = leaves(bytes);
  const [[, , salt, count], [iv, hidden]] = [all, all.slice(-2)];
  if (!salt || !count || !iv || !hidden) throw new Error(NO_KEY);
  const iterations = parseInt(toHex(count), 16);
  const isKnown = [PBES2, PBKDF2, HMAC_SHA_256, AES_256_CBC].every((oid) => all.map(toHex).includes(oid));
  if (!isKnown || !(iterations > 0 && iterations <= ITERATIONS_MAX)) {
    throw new Error("That key is encrypted in another way. `openssl pkcs8 -topk8 -v2 aes256` converts it.");
  }
  // One passphrase can be typed in two ways, and other programs take it as it comes.
  for (const spelling of new Set([passphrase.normalize("NFC"), passphrase])) {
    const key = await stretch(spelling, salt, iterations);
    const plain = await crypto.subtle.decrypt({ name: "AES-CBC", iv }, key, hidden).catch(() => null);
    if (plain && new Uint8Array(plain)[0] === SEQUENCE) return new Uint8Array(plain);
  }
  throw new Error("That passphrase does not decrypt the key.");
}

async function stretch(passphrase: string, salt: Bytes, iterations: number): Promise<CryptoKey> {
  const material = await crypto.subtle.importKey("raw", utf8(passphrase), "PBKDF2", false, ["deriveKey"]);
  const derivation = { name: "PBKDF2", hash: "SHA-256", salt, iterations };
  return crypto.subtle.deriveKey(derivation, material, { name: "AES-CBC", length: 256 }, false, ["encrypt", "decrypt"]);
}

/** Nothing here is longer than 255 bytes. */
function der(tag: number, ...parts: Bytes[]): Bytes {
  const contents = concat(...parts);
  return concat([tag], contents.length < 0x80 ? [] : [0x81], [contents.length], contents);
}

/** The contents of all but the sequences, in order. */
function leaves(bytes: Bytes): Bytes[] {
  const found: Bytes[] = [];
  for (let at = 0; at + 1 < bytes.length;) {
    const isLong = bytes[at + 1] === 0x81;
    const [start, length] = isLong ? [at + 3, bytes[at + 2] ?? 0] : [at + 2, bytes[at + 1] ?? 0];
    if (bytes[at] !== SEQUENCE) found.push(bytes.slice(start, start + length));
    at = bytes[at] === SEQUENCE ? start : start + length;
  }
  return found;
}
