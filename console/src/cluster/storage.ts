// The store's size and quota, from the nodes' latest readings.

import type { NodeStatus } from "../api/types";
import type { Member } from "./cluster";

export interface Usage {
  stored: number;
  quota: number | null;
}

/** During an update, nodes that still run an older release do not send this. */
export function storageOf(node: Partial<NodeStatus> | undefined): NodeStatus["storage"] {
  return node?.storage ?? {};
}

/** A node that is behind or cut off has an old reading, so this takes the one that is furthest. */
export function usageOf(members: Member[]): Usage | undefined {
  return members
    .flatMap(({ live }) => (live ? [live.node] : []))
    .toSorted((a, b) => b.epoch - a.epoch || b.executed - a.executed)
    .map(storageOf)
    .flatMap(({ stored_bytes, quota_bytes }) =>
      stored_bytes == null ? [] : [{ stored: stored_bytes, quota: quota_bytes ?? null }],
    )
    .at(0);
}

export function percentOf(part: number, whole: number): number {
  return Math.floor((100 * part) / Math.max(1, whole));
}
