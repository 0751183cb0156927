// Reads an app's modules from local files, by the same rules as `troika app deploy`.

import type { AppCode } from "../../api/types";
import { readText } from "../../crypto/bytes";

const MAINS = ["index.js", "index.mjs", "worker.js", "worker.mjs", "main.js", "src/index.js"];
const LEFT_OUT = ["node_modules", "package-lock.json"];
const CODE_BYTES_MAX = 4 * 1024 * 1024;
const MODULES_MAX = 1000;

/** `files` comes from a file input or from a folder input. */
export async function readCode(files: File[]): Promise<AppCode> {
  const wanted = files
    .map((file) => ({ path: file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name, file }))
    .filter(({ path }) => /\.(m?js|json)$/i.test(path))
    .filter(({ path }) => !path.split("/").some((name) => name.startsWith(".") || LEFT_OUT.includes(name)));
  if (wanted.length > MODULES_MAX || wanted.reduce((bytes, { file }) => bytes + file.size, 0) > CODE_BYTES_MAX) {
    throw new Error("An app can have at most 1,000 modules, and at most 4 MiB in total.");
  }
  const texts = await Promise.all(wanted.map(async ({ path, file }) => [path, await readText(file, path)] as const));
  const modules = Object.fromEntries(texts);
  return { main: chooseMain(modules), modules };
}

function chooseMain(modules: Record<string, string>): string {
  const scripts = Object.keys(modules).filter((path) => !path.endsWith(".json"));
  if (scripts.length === 0)
    throw new Error("Choose a JavaScript module, or a folder of them. Compile TypeScript first.");
  const named = [declaredMain(modules["package.json"] ?? ""), ...MAINS].find((path) => scripts.includes(path));
  const main = named ?? (scripts.length === 1 ? scripts[0] : undefined);
  if (main === undefined) throw new Error('The app needs an index.js, or a package.json whose "main" names a module.');
  return main;
}

function declaredMain(manifest: string): string {
  try {
    return (JSON.parse(manifest) as { main: string }).main.replace(/^\.\//, "");
  } catch {
    return "";
  }
}
