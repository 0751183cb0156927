// How many nodes each ordering protocol needs for what.

import type { ClusterStatus } from "../api/types";

export interface Counts {
  /** To order a request. */
  quorum: number;
  /** To start without the others. */
  starters: number;
  nodesMin: number;
  /** How many nodes are added or removed at once. */
  step: 1 | 2;
}

export function countsOf({ protocol, nodes: { length } }: ClusterStatus): Counts {
  if (protocol !== "splitbft") {
    const quorum = Math.floor(length / 2) + 1;
    return { quorum, starters: quorum, nodesMin: 3, step: 2 };
  }
  const faults = Math.floor((length - 1) / 3);
  return { quorum: Math.ceil((length + faults + 1) / 2), starters: length - faults, nodesMin: 4, step: 1 };
}
