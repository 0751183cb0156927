// The cluster's state. Each node is polled separately, so an unreachable node does not delay the others.

import { useQueries, useQuery, useQueryClient, type UseQueryOptions } from "@tanstack/react-query";
import { createContext, useContext } from "react";

import { isVoting, type NodeReport } from "../api/admin-client";
import type { Addresses, ClusterStatus, Event, Mode } from "../api/types";
import { useAdminClient } from "../session/session";
import type { QueryState } from "../ui/loaded";
import { pollInterval, timed } from "./poll-interval";
import { quorumSizes } from "./protocol";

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

export interface Cluster {
  status: ClusterStatus;
  mode: Mode;
  members: Member[];
  voters: NodeReport[];
  quorum: number;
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

function polled<T>(queryKey: string[], fetch: () => Promise<T>): UseQueryOptions<T> {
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
    status,
    mode: originNode.data.agent.info.evidence.identity.mode,
    members,
    voters,
    quorum: quorumSizes(status).quorum,
    isServing: quorumPoll.data ?? null,
    latestView: voters.map(({ node }) => node).toSorted((a, b) => b.view - a.view)[0] ?? null,
    me: status.access_config.administrators.find(({ key }) => key === admin.signer.publicKey),
    originKey: originNode.data.appraisal.is_by_operator ? null : originNode.data.agent.key,
    disconnected: isFresh(originNode) || answers.length > 0 ? null : { since: originNode.dataUpdatedAt },
  };
  return { cluster, originNode };
}

/** Polls each node with `fetch`. The results are indexed by node id. */
export function usePollEachNode<T>(
  name: string,
  fetch: (report: NodeReport, earlier: T | undefined) => Promise<T>,
): QueryState<T>[] {
  const [{ members }, cache] = [useCluster(), useQueryClient()];
  const queries = members.map(({ key, live }) => {
    const poll = (): Promise<T> =>
      live ? fetch(live, cache.getQueryData<T>([name, key])) : Promise.reject(new Error("No answer."));
    return { ...polled([name, key], poll), enabled: live !== null };
  });
  return useQueries({ queries });
}

export function useEvents(): QueryState<(Event[] | undefined)[]> {
  return combineResults(usePollEachNode("events", ({ agent }) => agent.events()));
}

/** Combines the nodes' results into one, which has data once any node has answered. */
export function combineResults<T>(each: QueryState<T>[]): QueryState<(T | undefined)[]> {
  const dataUpdatedAt = Math.max(...each.map((one) => one.dataUpdatedAt));
  const failed = each.some(isFresh) ? undefined : each.find((one) => one.errorUpdatedAt > 0);
  return {
    data: dataUpdatedAt > 0 ? each.map(({ data }) => data) : undefined,
    error: failed?.error,
    errorUpdatedAt: failed?.errorUpdatedAt ?? 0,
    dataUpdatedAt,
  };
}
