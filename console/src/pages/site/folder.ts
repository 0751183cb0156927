// A site as a folder on the operator's machine, read by the same rules as `troika site deploy`.

import { parse } from "smol-toml";

import type { Rules } from "../../api/types";
import { readText } from "../../crypto/bytes";

const RULES_FILE = "/troika.toml";
const PAGE_BYTES_MAX = 1024 ** 3;

export interface LocalPage {
  path: string;
  file: Blob;
}

export interface Folder {
  pages: LocalPage[];
  rules: Partial<Rules> | null;
  hidden: number;
}

function isHidden(name: string): boolean {
  return name.startsWith(".") && name !== ".well-known";
}

/** From an input for folders. */
export function chosenFolder(files: File[]): Promise<Folder> {
  const all = files.map((file) => ({ path: file.webkitRelativePath.replace(/^[^/]*/, ""), file }));
  const pages = all.filter(({ path }) => !path.split("/").some(isHidden));
  return withRules(pages, all.length - pages.length);
}

/** One folder is the site's root. Several things together are what is in it. */
export async function droppedFolder(entries: FileSystemEntry[]): Promise<Folder> {
  const pages: LocalPage[] = [];
  let hidden = 0;
  const walk = async (entry: FileSystemEntry, path: string): Promise<void> => {
    if (path !== "" && isHidden(entry.name)) {
      hidden++;
    } else if (entry.isFile) {
      pages.push({
        path,
        file: await new Promise<File>((give, fail) => (entry as FileSystemFileEntry).file(give, fail)),
      });
    } else {
      const reader = (entry as FileSystemDirectoryEntry).createReader();
      const next = (): Promise<FileSystemEntry[]> => new Promise((give, fail) => reader.readEntries(give, fail));
      for (let some = await next(); some.length > 0; some = await next()) {
        for (const child of some) await walk(child, `${path}/${child.name}`);
      }
    }
  };
  for (const entry of entries) await walk(entry, entries.length === 1 && entry.isDirectory ? "" : `/${entry.name}`);
  return withRules(pages, hidden);
}

async function withRules(all: LocalPage[], hidden: number): Promise<Folder> {
  const pages = all.filter(({ path }) => path !== RULES_FILE);
  if (pages.length === 0) throw new Error("That folder has no pages, and deploying it would empty the site.");
  const large = pages.find(({ file }) => file.size > PAGE_BYTES_MAX);
  if (large) throw new Error(`A page can have at most 1 GiB, and ${large.path} has more.`);
  const rules = all.find(({ path }) => path === RULES_FILE);
  try {
    return { pages, hidden, rules: rules ? parse(await readText(rules.file)) : null };
  } catch (error) {
    throw new Error(`Cannot use troika.toml: ${error instanceof Error ? error.message : ""}`);
  }
}
