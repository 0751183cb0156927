// Recovery shares, in the form that the `troika` command reads. The secret never leaves this function.

import type { Recovery } from "../api/types";
import { type Bytes, concat, fromHex, random, sha256, utf8 } from "./bytes";
import { fromSeed } from "./keys";

const BASE32 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

export interface ShareSet {
  recovery: Recovery;
  texts: string[];
}

export async function createShares(cluster: string, threshold: number, shares: number): Promise<ShareSet> {
  if (threshold > shares) throw new Error("It cannot take more shares than there are.");
  const secret = random(32);
  const [, signingKey] = await fromSeed("Ed25519", await digestOf("recovery-signing", secret));
  const [, backupKey] = await fromSeed("X25519", await digestOf("recovery-backups", secret));
  const label = concat([threshold], fromHex(cluster.slice(0, 32) + signingKey.slice(0, 8)));
  const polynomials = Array.from(secret, (byte) => concat(random(threshold - 1), [byte]));

  const text = async (number: number): Promise<string> => {
    const points = polynomials.map((terms) => terms.reduce((sum, term) => multiply(sum, number) ^ term, 0));
    const body = concat(label, [1 + points.length, number], points);
    const code = toBase32(concat(body, (await digestOf("share", body)).subarray(0, 4))).replace(/.{1,6}/g, "-$&");
    return (
      `Recovery share ${number} of ${shares} for the Troika cluster ${cluster.slice(0, 16)}.\n` +
      `Any ${threshold} of them open its backups and can command it. Keep it secret, and apart from the others.\n\n` +
      `TROIKA-SHARE-1${code}\n`
    );
  };
  return {
    recovery: { signing_key: signingKey, backup_key: backupKey, threshold, shares },
    texts: await Promise.all(Array.from({ length: shares }, (_, index) => text(index + 1))),
  };
}

/** Each part follows its length, which is below 128. */
function digestOf(domain: string, bytes: Bytes): Promise<Bytes> {
  return sha256([domain.length], utf8(domain), [bytes.length], bytes);
}

/** In GF(256), modulo 0x11d. */
function multiply(a: number, b: number): number {
  let product = 0;
  for (let bit = 7; bit >= 0; bit--) {
    product = (product << 1) ^ (0x11d * (product >> 7)) ^ (a * ((b >> bit) & 1));
  }
  return product;
}

function toBase32(bytes: Bytes): string {
  const bits = Array.from(bytes, (byte) => byte.toString(2).padStart(8, "0")).join("");
  return bits.replace(/.{1,5}/g, (group) => BASE32.charAt(parseInt(group.padEnd(5, "0"), 2)));
}
