// Uploads a folder as a draft release, skipping unchanged pages, and then publishes the draft atomically.

import { sha256 as streaming } from "@noble/hashes/sha2";

import type { AdminClient } from "../../api/admin-client";
import { errorMessage, isFinal } from "../../api/errors";
import type { DraftUpload, PageChunk, Rules, SiteOutcome } from "../../api/types";
import { variant } from "../../api/variant";
import { sum } from "../../cluster/activity";
import { sha256, toBase64, toHex } from "../../crypto/bytes";
import type { Folder, LocalPage } from "./folder";
import { addLineNumber } from "./rules-file";

const CHUNK_BYTES = 256 * 1024;
const COMMAND_BYTES = 4 * CHUNK_BYTES;
const PAGES_PER_COMMAND = 64;
const HASHED_AT_ONCE_BYTES = 16 * 1024 * 1024;
const ATTEMPTS = 3;

export interface Progress {
  doing: "Reading" | "Uploading";
  done: number;
  total: number;
}

export interface Deployed {
  release: number;
  uploaded: number;
  unchanged: number;
}

type Hashed = LocalPage & { sha256: string };
type SendUpload = (upload: DraftUpload) => Promise<SiteOutcome>;
type OnProgress = (progress: Progress) => void;

export async function deploy(
  admin: AdminClient,
  host: string,
  folder: Folder,
  onProgress: OnProgress = () => undefined,
  makePublic: string[] = [],
): Promise<Deployed> {
  const pages = await hashAll(folder.pages, onProgress);
  const draft = variant(await admin.changeSite({ "begin-draft": { host } }), "draft");

  let { agent } = await admin.getVotedStatus();
  const sendUpload: SendUpload = async (upload) =>
    variant(await agent.signAndSend(admin.signer, { site: { "upload-to-draft": { host, draft, upload } } }), "site");
  // A partial upload cannot continue on another node, so a retry repeats the whole job.
  const retry = async <T>(job: () => Promise<T>, attempts = ATTEMPTS): Promise<T> =>
    job().catch(async (error: unknown) => {
      if (isFinal(error) || attempts === 1) throw new Error(`${errorMessage(error)} The site is unchanged.`);
      admin.avoidAfter(agent, error);
      ({ agent } = await admin.getVotedStatus());
      return retry(job, attempts - 1);
    });

  const { rules } = folder;
  const explain = (error: unknown): never => {
    throw rules ? addLineNumber(rules, error) : error;
  };
  // The cast is safe because the node validates the rules.
  if (rules) await retry(() => sendUpload({ rules: rules.rules as Rules })).catch(explain);
  const missing = new Set<string>();
  for (const group of inGroups(pages, () => 0)) {
    const keep = group.map(({ path, sha256 }) => ({ path, sha256 }));
    variant(await retry(() => sendUpload({ keep })), "missing").forEach((path) => missing.add(path));
  }

  const changed = pages.filter(({ path }) => missing.has(path));
  const total = bytesOf(changed);
  let done = 0;
  for (const group of inGroups(changed, ({ file }) => file.size)) {
    const before = done;
    await retry(() =>
      uploadPages(sendUpload, group, (sent) => onProgress({ doing: "Uploading", done: before + sent, total })),
    );
    done += bytesOf(group);
  }
  await admin.changeSite({ publish: { host, draft, make_public: makePublic } }).catch(explain);
  return { release: draft, uploaded: changed.length, unchanged: pages.length - changed.length };
}

export function bytesOf(pages: LocalPage[]): number {
  return sum(pages.map(({ file }) => file.size));
}

/** Groups pages into commands. A page that is larger than one command gets its own group. */
function* inGroups(pages: Hashed[], weigh: (page: Hashed) => number): Generator<Hashed[]> {
  let [group, weight]: [Hashed[], number] = [[], 0];
  for (const page of pages) {
    if (group.length === PAGES_PER_COMMAND || (group.length > 0 && weight + weigh(page) > COMMAND_BYTES)) {
      yield group;
      [group, weight] = [[], 0];
    }
    group.push(page);
    weight += weigh(page);
  }
  if (group.length > 0) yield group;
}

async function uploadPages(sendUpload: SendUpload, pages: Hashed[], onSent: (bytes: number) => void): Promise<void> {
  let [chunks, sent, read]: [PageChunk[], number, number] = [[], 0, 0];
  const send = async (): Promise<void> => {
    await sendUpload({ chunks });
    [chunks, sent] = [[], read];
    onSent(sent);
  };
  for (const { path, file, sha256 } of pages) {
    for (let offset = 0; offset === 0 || offset < file.size; offset += CHUNK_BYTES) {
      if (read - sent >= COMMAND_BYTES) await send();
      const bytes = await slice(file, offset, CHUNK_BYTES);
      chunks.push({ path, offset, bytes: toBase64(bytes), sha256: offset + CHUNK_BYTES >= file.size ? sha256 : null });
      read += bytes.length;
    }
  }
  await send();
}

async function hashAll(pages: LocalPage[], onProgress: OnProgress): Promise<Hashed[]> {
  const [hashed, total]: [Hashed[], number] = [[], bytesOf(pages)];
  let done = 0;
  for (const page of pages) {
    onProgress({ doing: "Reading", done, total });
    hashed.push({ ...page, sha256: toHex(await hash(page.file)) });
    done += page.file.size;
  }
  return hashed;
}

/** The browser's own SHA-256 is faster, but needs all of a file in memory. */
async function hash(file: Blob): Promise<Uint8Array> {
  if (file.size <= HASHED_AT_ONCE_BYTES) return sha256(await slice(file, 0, file.size));
  const digest = streaming.create();
  for (let offset = 0; offset < file.size; offset += COMMAND_BYTES)
    digest.update(await slice(file, offset, COMMAND_BYTES));
  return digest.digest();
}

async function slice(file: Blob, offset: number, length: number): Promise<Uint8Array> {
  return new Uint8Array(await file.slice(offset, offset + length).arrayBuffer());
}
