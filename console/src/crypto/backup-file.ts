// Computes the digest of a backup's header, which identifies the backup.

import { sha256, toHex, utf8 } from "./bytes";

const MAGIC_AND_FORMAT_BYTES = 15;
const LENGTH_BYTES = 4;
const DOMAIN = "backup-header";

export async function headerDigest(file: Blob): Promise<string | null> {
  const start = MAGIC_AND_FORMAT_BYTES + LENGTH_BYTES;
  if (file.size < start) return null;
  const length = new DataView(await file.slice(MAGIC_AND_FORMAT_BYTES, start).arrayBuffer()).getUint32(0);
  // A frame's first byte is its kind.
  const header = new Uint8Array(await file.slice(start + 1, start + length).arrayBuffer());
  return toHex(await sha256([DOMAIN.length], utf8(DOMAIN), header));
}
