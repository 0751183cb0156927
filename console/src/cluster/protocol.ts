// How many nodes each ordering protocol needs for what.

import type { ClusterStatus } from "../api/types";

export type Protocol = NonNullable<ClusterStatus["protocol"]>;

/** Why a cluster cannot have so many nodes, if it cannot. */
export function sizeObstacle(protocol: Protocol, nodes: number): string | null {
  if (protocol === "hybster") return [3, 5, 7].includes(nodes) ? null : `A cluster has 3, 5 or 7 nodes, not ${nodes}.`;
  return nodes >= 4 && nodes <= 7 ? null : `A SplitBFT cluster has 4 to 7 nodes, not ${nodes}.`;
}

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
