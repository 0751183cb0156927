// The cluster's state, and the actions that it allows. Each node is polled separately, so that an unreachable node does
// not delay the others.

import { useQueries, useQuery, type UseQueryOptions } from "@tanstack/react-query";
import { createContext, useContext } from "react";

import { type AdminClient, isVoting, type NodeReport } from "../api/admin-client";
import type { Addresses, ClusterStatus, Mode } from "../api/types";
import { useAdminClient } from "../session/session";
import { nodeList, type QueryState } from "../ui";
import { pollInterval, timed } from "./poll-interval";
import { quorumSizes, type QuorumSizes } from "./protocol";

const NO_ADDRESSES: Addresses = { console: "", peer: "", url: "" };

export interface Member {
  id: number;
  key: string;
  addresses: Addresses;
  /** The node's status, or null if the last poll failed. */
  live: NodeReport | null;
  /** The last status that the node returned. `lastAt` is its time. */
  last: NodeReport | null;
  lastAt: number;
  error: unknown;
  isUnreachable: boolean;
}

export interface Cluster extends QuorumSizes {
  admin: AdminClient;
  status: ClusterStatus;
  mode: Mode;
  members: Member[];
  /** The ids of the nodes whose last poll failed. */
  unreachable: number[];
  voters: NodeReport[];
  /** Whether a quorum answered the last poll. Null until the first poll ends. */
  isServing: boolean | null;
  /** The status of a voting node that is in the highest view. */
  latestView: NodeReport["node"] | null;
  me: ClusterStatus["access_config"]["administrators"][number] | undefined;
  /** The key of the node that serves this console. Null under `troika console`. */
  originKey: string | null;
  /** Set while no node answers. */
  disconnected: { since: number } | null;
}

export const ClusterContext = createContext<Cluster | null>(null);

export function useCluster(): Cluster {
  const cluster = useContext(ClusterContext);
  if (!cluster) throw new Error("There is no cluster.");
  return cluster;
}

export function isFresh({ data, dataUpdatedAt, errorUpdatedAt }: QueryState<unknown>): boolean {
  return data !== undefined && dataUpdatedAt >= errorUpdatedAt;
}

export function polled<T>(queryKey: string[], fetch: () => Promise<T>): UseQueryOptions<T> {
  return { queryKey, queryFn: () => timed(queryKey, fetch()), refetchInterval: pollInterval, structuralSharing: false };
}

export function useLiveCluster(): { cluster: Cluster | null; originNode: QueryState<NodeReport> } {
  const admin = useAdminClient();
  const originNode = useQuery(polled(["status"], () => admin.getStatus(null)));
  const status = admin.latestStatus;
  const queries = (status?.nodes ?? []).map((key) => polled(["status", key], () => admin.getStatus(key)));
  const polls = useQueries({ queries });
  const quorumPoll = useQuery({
    queryKey: ["quorum"],
    queryFn: () => timed(["quorum"], admin.tryVotedStatus()).then(Boolean, () => false),
    enabled: status !== null,
    refetchInterval: pollInterval,
  });
  if (!status || !originNode.data) return { cluster: null, originNode };

  const members = polls.map((poll, id): Member => {
    const [key, last] = [status.nodes[id] ?? "", poll.data ?? null];
    return {
      id,
      key,
      addresses: status.access_config.addresses.value[key] ?? NO_ADDRESSES,
      live: isFresh(poll) ? last : null,
      last,
      lastAt: poll.dataUpdatedAt,
      error: poll.error,
      isUnreachable: poll.errorUpdatedAt > poll.dataUpdatedAt,
    };
  });
  const answers = members.flatMap(({ live }) => live ?? []);
  const epoch = Math.max(...answers.map(({ node }) => node.epoch));
  const voters = answers.filter((report) => isVoting(report) && report.node.epoch === epoch);
  const cluster: Cluster = {
    ...quorumSizes(status),
    admin,
    status,
    mode: originNode.data.agent.info.evidence.identity.mode,
    members,
    unreachable: members.filter(({ isUnreachable }) => isUnreachable).map(({ id }) => id),
    voters,
    isServing: quorumPoll.data ?? null,
    latestView: voters.map(({ node }) => node).toSorted((a, b) => b.view - a.view)[0] ?? null,
    me: status.access_config.administrators.find(({ key }) => key === admin.signer.publicKey),
    originKey: originNode.data.appraisal.is_by_operator ? null : originNode.data.agent.key,
    disconnected: isFresh(originNode) || answers.length > 0 ? null : { since: originNode.dataUpdatedAt },
  };
  return { cluster, originNode };
}

/** What an action needs besides the right to make changes. */
export type Requirement = "nothing" | "quorum" | "every node";

/** Why the action is disabled, or null if it is allowed. The nodes in `exempt` may be down. */
export function useDisabledReason(requirement: Requirement, exempt: number[] = []): string | null {
  const { me, isServing, members, voters } = useCluster();
  const missing = members
    .filter(({ id, live }) => !exempt.includes(id) && !(live && voters.includes(live)))
    .map(({ id }) => id);
  if (me?.role === "read-only") return "Your key is read-only.";
  if (requirement !== "nothing" && isServing === false) return "This needs a quorum, and the cluster has none.";
  if (requirement === "every node" && missing.length > 0) {
    return `The cluster could lose its quorum, because it is already running without ${nodeList(missing)}.`;
  }
  return null;
}
