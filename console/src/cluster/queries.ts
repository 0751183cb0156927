// The queries that pages make.

import { keepPreviousData, useQueries, useQuery, useQueryClient, type UseQueryResult } from "@tanstack/react-query";

import type { NodeReport } from "../api/admin-client";
import type { Event, SiteCommand, SiteOutcome } from "../api/types";
import type { Contents, Variant } from "../api/variant";
import { type QueryState } from "../ui";
import { isFresh, polled, useCluster } from "./cluster";

export function usePoll<T>(queryKey: unknown[], refetchInterval: number, queryFn: () => Promise<T>): UseQueryResult<T> {
  return useQuery({ queryKey, queryFn, refetchInterval });
}

/** Polls a command that only reads, and returns the payload that has the tag `name`. */
export function useSiteQuery<Name extends Variant<SiteOutcome>>(
  command: SiteCommand,
  name: Name,
  options: { refetchInterval?: number; placeholderData?: typeof keepPreviousData } = {},
): UseQueryResult<Contents<SiteOutcome, Name>> {
  const { admin } = useCluster();
  return useQuery({ queryKey: ["site", command], queryFn: () => admin.readSite(command, name), ...options });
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
