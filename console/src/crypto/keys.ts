// Ed25519 and X25519 keys, and the signing of commands.

import { base64urlnopad } from "@scure/base";

import type { Command, SignedCommand } from "../api/types";
import { type Bytes, sha256, toHex, utf8 } from "./bytes";
import { type Curve, encodePrivateKey } from "./pkcs8";

/** Returns the private key, and the public key in hex. */
export async function fromSeed(curve: Curve, seed: Bytes): Promise<[CryptoKey, string]> {
  const usage = curve === "Ed25519" ? "sign" : "deriveBits";
  const key = await crypto.subtle.importKey("pkcs8", encodePrivateKey(curve, seed), curve, true, [usage]);
  const { x = "" } = await crypto.subtle.exportKey("jwk", key);
  return [key, toHex(base64urlnopad.decode(x))];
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
