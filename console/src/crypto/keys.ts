// Ed25519 and X25519 keys, and the signing of commands.

import type { Command, SignedCommand } from "../api/types";
import { type Bytes, concat, fromBase64, fromHex, sha256, toHex, utf8 } from "./bytes";

type Curve = "Ed25519" | "X25519";

const PKCS8_HEADERS: Record<Curve, string> = {
  Ed25519: "302e020100300506032b657004220420",
  X25519: "302e020100300506032b656e04220420",
};

export function toPkcs8(curve: Curve, seed: Bytes): Bytes {
  return concat(fromHex(PKCS8_HEADERS[curve]), seed);
}

/** Returns the private key, and its public half in hex. */
export async function fromSeed(curve: Curve, seed: Bytes): Promise<[CryptoKey, string]> {
  const usage = curve === "Ed25519" ? "sign" : "deriveBits";
  const key = await crypto.subtle.importKey("pkcs8", toPkcs8(curve, seed), curve, true, [usage]);
  const { x = "" } = await crypto.subtle.exportKey("jwk", key);
  return [key, toHex(fromBase64(x.replaceAll("-", "+").replaceAll("_", "/")))];
}

export class Signer {
  private constructor(
    private readonly key: CryptoKey,
    readonly publicKey: string,
  ) {}

  static async of(seed: Bytes): Promise<Signer> {
    return new Signer(...(await fromSeed("Ed25519", seed)));
  }

  async sign(command: Command): Promise<SignedCommand> {
    const text = JSON.stringify(command);
    return { text, administrator: this.publicKey, signature: toHex(await this.signature(`troika-command:${text}`)) };
  }

  /** Derives a secret from the key. Ed25519 signatures are deterministic, so the secret need not be stored. */
  async deriveSecret(purpose: string): Promise<string> {
    return toHex(await sha256(await this.signature(`troika-secret:${purpose}`)));
  }

  private async signature(text: string): Promise<Bytes> {
    return new Uint8Array(await crypto.subtle.sign("Ed25519", this.key, await sha256(utf8(text))));
  }
}
