// Encrypts a command for a node's trusted part, and decrypts its outcome, so that agents can read neither.

import type { SealedCommand, SignedCommand } from "../api/types";
import { concat, fromBase64, fromHex, random, sha256, toBase64, utf8 } from "./bytes";
import { fromSeed } from "./keys";

const NONCE_BYTES = 12;
const TAG_BYTES = 16;

export interface SealedExchange {
  sealedCommand: SealedCommand;
  openOutcome: (sealed: string) => Promise<unknown>;
}

export async function sealCommand(exchangeKey: string, command: SignedCommand): Promise<SealedExchange> {
  const [own, sender] = await fromSeed("X25519", random(32));
  const theirs = await crypto.subtle.importKey("raw", fromHex(exchangeKey), "X25519", false, []);
  const shared = new Uint8Array(await crypto.subtle.deriveBits({ name: "X25519", public: theirs }, own, 256));
  const secret = await sha256(utf8("troika-exchange:"), shared, fromHex(sender));
  const key = await crypto.subtle.importKey("raw", secret, "AES-GCM", false, ["encrypt", "decrypt"]);

  const iv = random(NONCE_BYTES);
  const cipher = { name: "AES-GCM", iv, additionalData: utf8("command") };
  const encrypted = new Uint8Array(await crypto.subtle.encrypt(cipher, key, utf8(JSON.stringify(command))));
  const body = concat(iv, encrypted.subarray(-TAG_BYTES), encrypted.subarray(0, -TAG_BYTES));
  return { sealedCommand: { sender, sealed: toBase64(body) }, openOutcome: (sealed) => openOutcome(key, sealed) };
}

async function openOutcome(key: CryptoKey, sealed: string): Promise<unknown> {
  const bytes = fromBase64(sealed);
  const cipher = { name: "AES-GCM", iv: bytes.slice(0, NONCE_BYTES), additionalData: utf8("outcome") };
  const start = NONCE_BYTES + TAG_BYTES;
  const encrypted = concat(bytes.subarray(start), bytes.slice(NONCE_BYTES, start));
  const plain = await crypto.subtle.decrypt(cipher, key, encrypted);
  return JSON.parse(new TextDecoder().decode(plain));
}
