// Reads a site from a local folder, by the same rules as `troika site deploy`.

import { readText } from "../../crypto/bytes";
import { parseRules, type RulesFile } from "./rules-file";

const RULES_FILE = "/troika.toml";
/** Also matches misnamed rules files: Notepad appends .txt, and some people prepend a dot. */
const LIKE_RULES = /(^|\/)\.*troika\.toml(\.txt)*$/i;
const PAGE_BYTES_MAX = 1024 ** 3;

export interface LocalPage {
  path: string;
  file: Blob;
}

export interface Folder {
  pages: LocalPage[];
  rules: RulesFile | null;
  hidden: number;
}

function isHidden(name: string): boolean {
  return name.startsWith(".") && name !== ".well-known" && !LIKE_RULES.test(name);
}

/** `files` comes from a folder input. */
export function chosenFolder(files: File[]): Promise<Folder> {
  const all = files.map((file) => ({ path: file.webkitRelativePath.replace(/^[^/]*/, ""), file }));
  const pages = all.filter(({ path }) => !path.split("/").some(isHidden));
  return withRules(pages, all.length - pages.length);
}

/** A single dropped folder is the site's root. Several dropped entries are the root's contents. */
export async function droppedFolder(entries: FileSystemEntry[]): Promise<Folder> {
  const pages: LocalPage[] = [];
  let hidden = 0;
  const walk = async (entry: FileSystemEntry, path: string): Promise<void> => {
    if (path !== "" && isHidden(entry.name)) {
      hidden++;
    } else if (entry.isFile) {
      const file = await new Promise<File>((resolve, reject) => (entry as FileSystemFileEntry).file(resolve, reject));
      pages.push({ path, file });
    } else {
      const reader = (entry as FileSystemDirectoryEntry).createReader();
      const next = (): Promise<FileSystemEntry[]> =>
        new Promise((resolve, reject) => reader.readEntries(resolve, reject));
      for (let some = await next(); some.length > 0; some = await next()) {
        for (const child of some) await walk(child, `${path}/${child.name}`);
      }
    }
  };
  for (const entry of entries) await walk(entry, entries.length === 1 && entry.isDirectory ? "" : `/${entry.name}`);
  return withRules(pages, hidden);
}

async function withRules(found: LocalPage[], hidden: number): Promise<Folder> {
  const all = found.map(({ path, file }) => ({ path: path.normalize(), file }));
  const paths = new Set<string>();
  const twice = all.find(({ path }) => paths.size === paths.add(path).size);
  if (twice) throw new Error(`${twice.path} is there twice, in two Unicode forms.`);
  const [rules, ...others] = all.filter(({ path }) => LIKE_RULES.test(path));
  const misplaced = rules && rules.path.toLowerCase() !== RULES_FILE ? rules : others[0];
  if (misplaced) {
    throw new Error(
      `${misplaced.path} would have no effect: the rules must be in one troika.toml, at the folder's top.`,
    );
  }
  const pages = all.filter((page) => page !== rules);
  if (pages.length === 0) throw new Error("That folder has no pages, and deploying it would empty the site.");
  const large = pages.find(({ file }) => file.size > PAGE_BYTES_MAX);
  if (large) throw new Error(`A page can have at most 1 GiB, and ${large.path} has more.`);
  try {
    return { pages, hidden, rules: rules ? parseRules(await readText(rules.file)) : null };
  } catch (error) {
    throw new Error(`Cannot use troika.toml: ${error instanceof Error ? error.message : ""}`);
  }
}
