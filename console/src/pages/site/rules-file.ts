// Parses troika.toml. The cluster validates the rules, and its errors are mapped to line numbers here.

import { parse } from "smol-toml";

import { errorMessage } from "../../api/errors";
import type { Rules } from "../../api/types";

const SETTINGS = /^\s*(not_found|fallback|private|listed|client_certificate)\s*=/i;

export interface RulesFile {
  rules: Partial<Rules>;
  lines: string[];
}

export function parseRules(text: string): RulesFile {
  const lines = text.normalize().split(/\r\n?|\n/);
  const firstTable = lines.findIndex((line) => /^\s*\[\s*headers/.test(line));
  const misplaced = lines.findIndex((line, index) => firstTable >= 0 && index > firstTable && SETTINGS.test(line));
  if (misplaced >= 0) throw new Error(`line ${misplaced + 1}: a setting must come before the first [headers] table.`);
  return { rules: parse(text), lines };
}

/** Adds the line number to an error. The cluster's message starts with the rule's path or name in quotes. */
export function addLineNumber({ lines }: RulesFile, refusal: unknown): unknown {
  const why = errorMessage(refusal);
  const name = /^"([^"]+)"/.exec(why)?.[1];
  const forms = name === undefined ? [] : [`"${name}"`, `'${name}'`, `${name} =`, `${name}=`];
  const index = lines.findIndex((line) => !line.trim().startsWith("#") && forms.some((form) => line.includes(form)));
  return index < 0 ? refusal : new Error(`troika.toml, line ${index + 1}: ${why}`);
}

/** The private folders that contain any of these pages, and that this file would make public. */
export function foldersMadePublic({ rules }: RulesFile, current: Rules, pages: { path: string }[]): string[] {
  const asFolder = (path: unknown): string => String(path).normalize().replace(/\/*$/, "/");
  const isWithin = (path: string, folder: unknown): boolean => `${path}/`.startsWith(asFolder(folder));
  const notIn = (folders: string[], ...lists: unknown[]): string[] =>
    folders.filter((folder) => !lists.some((list) => Array.isArray(list) && list.some((it) => isWithin(folder, it))));
  return [
    ...notIn(current.private, rules.private, rules.client_certificate),
    ...notIn(current.client_certificate, rules.client_certificate),
  ].filter((folder) => pages.some(({ path }) => isWithin(path, folder)));
}
