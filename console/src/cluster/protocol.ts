// The cluster sizes and quorums of each ordering protocol.

import type { ClusterStatus } from "../api/types";

export type Protocol = NonNullable<ClusterStatus["protocol"]>;

/** An error message, or null if the protocol allows this number of nodes. */
export function validateClusterSize(protocol: Protocol, nodes: number): string | null {
  if (protocol === "hybster") return [3, 5, 7].includes(nodes) ? null : `A cluster has 3, 5 or 7 nodes, not ${nodes}.`;
  return nodes >= 4 && nodes <= 7 ? null : `A SplitBFT cluster has 4 to 7 nodes, not ${nodes}.`;
}

export interface QuorumSizes {
  /** The nodes that are needed to order a request. */
  quorum: number;
  /** The nodes that are needed for a forced start. */
  forcedStartQuorum: number;
  nodesMin: number;
  /** How many nodes are added or removed at once. */
  resizeStep: 1 | 2;
}

export function quorumSizes({ protocol, nodes: { length } }: ClusterStatus): QuorumSizes {
  if (protocol !== "splitbft") {
    const quorum = Math.floor(length / 2) + 1;
    return { quorum, forcedStartQuorum: quorum, nodesMin: 3, resizeStep: 2 };
  }
  const faults = Math.floor((length - 1) / 3);
  const quorum = Math.ceil((length + faults + 1) / 2);
  return { quorum, forcedStartQuorum: length - faults, nodesMin: 4, resizeStep: 1 };
}
