// Enough of a backup's format to tell one from another. docs/backups.md gives all of it.

import { sha256, toHex, utf8 } from "./bytes";

const OPENING_BYTES = 15;
const LENGTH_BYTES = 4;
const DOMAIN = "backup-header";

export async function headerDigest(file: Blob): Promise<string | null> {
  const start = OPENING_BYTES + LENGTH_BYTES;
  if (file.size < start) return null;
  const length = new DataView(await file.slice(OPENING_BYTES, start).arrayBuffer()).getUint32(0);
  // A frame's first byte is its kind.
  const header = new Uint8Array(await file.slice(start + 1, start + length).arrayBuffer());
  return toHex(await sha256([DOMAIN.length], utf8(DOMAIN), header));
}
