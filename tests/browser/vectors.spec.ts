// The console's cryptography against the vectors that it shares with the Rust client. Needs no cluster or browser.

import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { mock } from "node:test";
import { fileURLToPath } from "node:url";

import { expect } from "@playwright/test";

import type { Command, Recovery, SealedCommand, SignedCommand } from "../../console/src/api/types.js";
import { headerDigest } from "../../console/src/crypto/backup-file.js";
import { fromBase64, fromHex, toHex } from "../../console/src/crypto/bytes.js";
import { claimProof } from "../../console/src/crypto/claims.js";
import { encryptKeyFile, parseKeyFile } from "../../console/src/crypto/key-file.js";
import { Signer } from "../../console/src/crypto/keys.js";
import { sealCommand } from "../../console/src/crypto/sealed-command.js";
import { createShares, formatShare } from "../../console/src/crypto/shares.js";
import { TROIKA } from "./environment.js";
import { test } from "./fixtures.js";

type Strings<Name extends string> = Record<Name, string>;
type KeyFile = Strings<"name" | "pem"> & Partial<Strings<"passphrase" | "salt" | "iv">>;

interface Vectors {
  "backup-header": Strings<"bytes" | "digest">[];
  "claim-codes": (Strings<"administrator" | "node" | "administrator_proof" | "node_proof"> & { codes: string[] })[];
  "key-files": Strings<"seed" | "public_key"> & Record<"plain" | "encrypted" | "other_ciphers" | "invalid", KeyFile[]>;
  "recovery-shares": (Strings<"cluster" | "secret"> & {
    recovery: Recovery;
    shares: (Strings<"y" | "code"> & { x: number })[];
  })[];
  "sealed-commands": (Strings<"recipient" | "sender_seed" | "nonce" | "command" | "outcome"> & {
    request: SealedCommand;
    response: Strings<"sealed">;
  })[];
  "signed-commands": { seed: string; command: Command; signed: SignedCommand }[];
}

function load<Name extends keyof Vectors>(name: Name): Vectors[Name] {
  const text = readFileSync(new URL(`../vectors/${name}.json`, import.meta.url), "utf8");
  expect(text, "a file of vectors has no empty list").not.toContain("[]");
  return JSON.parse(text) as Vectors[Name];
}

/** Runs `action` with these hex values as its first random values. Later ones are really random. */
async function withRandom<T>(values: string[], action: () => Promise<T>): Promise<T> {
  const { mock: random } = mock.method(crypto, "getRandomValues");
  for (const [call, value] of values.entries()) random.mockImplementationOnce(() => fromHex(value) as never, call);
  return action().finally(() => {
    random.restore();
  });
}

test("a backup's header has the digest that the troika command reports", async () => {
  for (const { bytes, digest } of load("backup-header")) {
    expect(await headerDigest(new Blob([fromBase64(bytes), "the frames that follow"]))).toBe(digest);
  }
});

test("every spelling of a claim code gives the same proofs", async () => {
  for (const { codes, administrator, node, administrator_proof, node_proof } of load("claim-codes")) {
    for (const code of codes) {
      expect(await claimProof(code, administrator, node), code).toBe(administrator_proof);
      expect(await claimProof(code, node, administrator), code).toBe(node_proof);
    }
  }
});

test("valid key files give their key, and invalid ones a clear error", async () => {
  const { seed, public_key, plain, encrypted, other_ciphers, invalid } = load("key-files");
  expect((await Signer.of(fromHex(seed))).publicKey).toBe(public_key);
  for (const { name, pem, passphrase = "" } of [...plain, ...encrypted]) {
    expect(toHex(await parseKeyFile(pem, passphrase)), name).toBe(seed);
  }
  for (const { name, pem, passphrase = "" } of [...other_ciphers, ...invalid]) {
    await expect(parseKeyFile(pem, passphrase), name).rejects.toThrow(/^That (is not an|key is|passphrase does)/);
  }
});

test("an encrypted key file is written in the stored format", async () => {
  const { seed, encrypted } = load("key-files");
  const { passphrase = "", salt = "", iv = "", pem } = encrypted.find((file) => file.salt) ?? {};
  expect(await withRandom([salt, iv], () => encryptKeyFile(fromHex(seed), passphrase.normalize("NFD")))).toBe(pem);
});

test("a recovery secret gives its public keys, and shares are written in the stored format", async () => {
  for (const { cluster, secret, recovery, shares } of load("recovery-shares")) {
    const created = await withRandom([secret], () => createShares(cluster, recovery.threshold, recovery.shares));
    expect(created.recovery).toEqual(recovery);
    for (const { x, y, code } of shares) {
      expect((await formatShare(cluster, recovery, x, fromHex(y))).split("\n").slice(-2)).toEqual([code, ""]);
    }
  }
});

test("new shares of a stored backup's secret open it in the troika command, and too few do not", async ({
  scratch,
}) => {
  const archive = fileURLToPath(new URL("../fixtures/format-1/backup.tar.gz", import.meta.url));
  execFileSync("tar", ["-xzf", archive, "-C", scratch, "backup"]);
  const { cluster = "", secret = "" } = load("recovery-shares")[0] ?? {};
  const decryptedEntries = (texts: string[]): number => {
    const flags = texts.flatMap((text, index) => {
      writeFileSync(join(scratch, String(index)), text);
      return ["--share", String(index)];
    });
    const json = execFileSync(TROIKA, ["--json", "backup", "verify", "backup", ...flags], {
      cwd: scratch,
      stdio: "pipe",
    });
    return (JSON.parse(String(json)) as { entries: number }).entries;
  };

  for (const [threshold, shares] of [
    [1, 1],
    [2, 3],
    [3, 5],
    [9, 255],
  ] as const) {
    const { recovery, texts } = await withRandom([secret], () => createShares(cluster, threshold, shares));
    expect(texts).toHaveLength(shares);
    expect(decryptedEntries(texts.slice(0, threshold))).toBeGreaterThan(0);
    expect(decryptedEntries(texts.slice(-threshold))).toBeGreaterThan(0);
    if (threshold === 1) continue;

    // The shares claim a lower threshold, so that the command interpolates them instead of only counting them.
    const tooFew = texts.slice(0, threshold - 1).map((text, index) => {
      const letters = text.slice(text.indexOf("TROIKA-SHARE-1") + 14).replace(/\W/g, "");
      const y = new Uint8Array(execFileSync("base32", ["--decode"], { input: `${letters}=` }).subarray(23, 55));
      return formatShare(cluster, { ...recovery, threshold: threshold - 1 }, index + 1, y);
    });
    const relabelled = await Promise.all(tooFew);
    expect(() => decryptedEntries(relabelled)).toThrow(/secret/);
  }
});

test("a command is signed as its JSON text", async () => {
  for (const { seed, command, signed } of load("signed-commands")) {
    expect(await (await Signer.of(fromHex(seed))).sign(command)).toEqual(signed);
  }
});

test("a command is sealed, and only the unaltered response to it opens", async () => {
  for (const { recipient, sender_seed, nonce, command, request, response, outcome } of load("sealed-commands")) {
    const seal = (): ReturnType<typeof sealCommand> => sealCommand(recipient, JSON.parse(command) as SignedCommand);
    const { sealedCommand, openOutcome } = await withRandom([sender_seed, nonce], seal);
    expect(sealedCommand).toEqual(request);
    expect(await openOutcome(response.sealed)).toEqual(JSON.parse(outcome));

    const altered = fromBase64(response.sealed).map((byte, index, all) => (index === all.length - 1 ? byte ^ 1 : byte));
    await expect(openOutcome(Buffer.from(altered).toString("base64"))).rejects.toThrow(DOMException);
    await expect(openOutcome(request.sealed)).rejects.toThrow(DOMException);
    await expect((await seal()).openOutcome(response.sealed)).rejects.toThrow(DOMException);
  }
});
