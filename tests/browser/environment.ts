// The programs and ports that the tests use.

import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";

export const TROIKA = fileURLToPath(new URL("../../target/debug/troika", import.meta.url));
/** Each worker has 200 ports from here. */
export const FIRST_PORT = 20_000 + 200 * Number(process.env.TEST_PARALLEL_INDEX ?? 0);

export function chromiumPath(): string {
  return execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
}
