// The claim code is never sent. Each side proves that it knows the code with an HMAC of both public keys, its own first.

import { fromHex, sha256, toHex, utf8 } from "./bytes";

export async function claimProof(code: string, firstKey: string, secondKey: string): Promise<string> {
  const plain = code
    .replace(/[^0-9A-Za-z]/g, "")
    .toUpperCase()
    .replace(/O/g, "0")
    .replace(/[IL]/g, "1");
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", await sha256(utf8(plain)), hmac, false, ["sign"]);
  return toHex(new Uint8Array(await crypto.subtle.sign("HMAC", key, fromHex(firstKey + secondKey))));
}
