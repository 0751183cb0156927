// Creates recovery shares in the form that the `troika` command reads. tests/vectors/README.md defines that form.

import { base32nopad } from "@scure/base";
import { split } from "shamirs-secret-sharing";

import type { Recovery } from "../api/types";
import { type Bytes, concat, fromHex, random, sha256, utf8 } from "./bytes";
import { fromSeed } from "./keys";

const CHECKSUM_BYTES = 4;

export interface ShareSet {
  recovery: Recovery;
  texts: string[];
}

/** The secret is not returned: only the shares and the public keys are. */
export async function createShares(cluster: string, threshold: number, shares: number): Promise<ShareSet> {
  if (threshold > shares) throw new Error("The number of shares needed cannot exceed the number of shares.");
  const secret = random(32);
  const [, signing_key] = await fromSeed("Ed25519", await digestOf("recovery-signing", secret));
  const [, backup_key] = await fromSeed("X25519", await digestOf("recovery-backups", secret));
  const recovery = { signing_key, backup_key, threshold, shares };
  const texts = splitSecret(secret, threshold, shares).map((y, index) => formatShare(cluster, recovery, index + 1, y));
  return { recovery, texts: await Promise.all(texts) };
}

/**
 * Returns the y values of the shares at x = 1, 2 and so on. The library uses the same field as the Rust client,
 * GF(256) modulo 0x11d. Before sharing, it reverses the secret, widens each byte to two, and prepends padding. Each
 * byte is shared independently, so this drops the added ones. package.json pins the version because of that layout.
 */
function splitSecret(secret: Bytes, threshold: number, shares: number): Bytes[] {
  return split(secret, { shares, threshold }).map((share) =>
    secret.map((_, index) => share[share.length - 1 - 2 * index] ?? 0),
  );
}

export async function formatShare(cluster: string, recovery: Recovery, x: number, y: Bytes): Promise<string> {
  const { threshold, shares, signing_key } = recovery;
  const body = concat([threshold], fromHex(cluster.slice(0, 32) + signing_key.slice(0, 8)), [1 + y.length, x], y);
  const checksum = (await digestOf("share", body)).subarray(0, CHECKSUM_BYTES);
  return (
    `Recovery share ${x} of ${shares} for the Troika cluster ${cluster.slice(0, 16)}.\n` +
    `Any ${threshold} shares decrypt its backups and have an administrator's rights. ` +
    `Keep this one secret, and apart from the others.\n\n` +
    `TROIKA-SHARE-1${base32nopad.encode(concat(body, checksum)).replace(/.{1,6}/g, "-$&")}\n`
  );
}

/** Matches the Rust client's postcard encoding, in which a length below 128 takes one byte. */
function digestOf(domain: string, bytes: Bytes): Promise<Bytes> {
  return sha256([domain.length], utf8(domain), [bytes.length], bytes);
}
