// The cluster as its nodes see it, each asked by itself, so that a silent one holds up no other.

import { useQueries, useQuery } from "@tanstack/react-query";
import { createContext, useContext } from "react";

import { type Sighting, votes } from "../api/steward";
import type { Addresses, ClusterStatus, Event, Mode } from "../api/types";
import { useSteward } from "../session/session";
import type { Fetched } from "../ui/loaded";
import { pace, timed } from "./pace";
import { countsOf } from "./protocol";

const NOWHERE: Addresses = { console: "", peer: "", url: "" };

export interface Member {
  id: number;
  key: string;
  addresses: Addresses;
  /** Its own word, if it answers now. */
  live: Sighting | null;
  /** The same, or else the last that it said, and when. */
  last: Sighting | null;
  lastAt: number;
  error: unknown;
  isSilent: boolean;
}

export interface Cluster {
  status: ClusterStatus;
  mode: Mode;
  members: Member[];
  voters: Sighting[];
  quorum: number;
  /** Whether a vote was won just now. */
  isServing: boolean | null;
  /** The word of a voter in the latest view. */
  leading: Sighting["node"] | null;
  me: ClusterStatus["statutes"]["administrators"][number] | undefined;
  /** Of the node that this console cannot do without, if there is one. */
  homeKey: string | null;
  /** While nothing at all answers. */
  loss: { since: number } | null;
}

export const ClusterContext = createContext<Cluster | null>(null);

export function useCluster(): Cluster {
  const cluster = useContext(ClusterContext);
  if (!cluster) throw new Error("There is no cluster.");
  return cluster;
}

export function isFresh({ data, dataUpdatedAt, errorUpdatedAt }: Fetched<unknown>): boolean {
  return data !== undefined && dataUpdatedAt >= errorUpdatedAt;
}

export function useLiveCluster(): { cluster: Cluster | null; home: Fetched<Sighting> } {
  const steward = useSteward();
  const polled = { refetchInterval: pace, structuralSharing: false };
  const home = useQuery({ queryKey: ["sighting"], queryFn: () => timed(["sighting"], steward.look(null)), ...polled });
  const status = steward.known;
  const looks = useQueries({
    queries: (status?.nodes ?? []).map((key) => ({
      queryKey: ["sighting", key],
      queryFn: () => timed(["sighting", key], steward.look(key)),
      ...polled,
    })),
  });
  const vote = useQuery({
    queryKey: ["vote"],
    queryFn: () => timed(["vote"], steward.consult()).then(Boolean, () => false),
    enabled: status !== null,
    ...polled,
  });
  if (!status || !home.data) return { cluster: null, home };

  const members = looks.map((look, id): Member => {
    const [key, last] = [status.nodes[id] ?? "", look.data ?? null];
    return {
      id,
      key,
      addresses: status.statutes.addresses.value[key] ?? NOWHERE,
      live: isFresh(look) ? last : null,
      last,
      lastAt: look.dataUpdatedAt,
      error: look.error,
      isSilent: look.errorUpdatedAt > look.dataUpdatedAt,
    };
  });
  const answers = members.flatMap(({ live }) => live ?? []);
  const epoch = Math.max(...answers.map(({ node }) => node.epoch));
  const voters = answers.filter((seen) => votes(seen) && seen.node.epoch === epoch);
  const cluster: Cluster = {
    status,
    mode: home.data.agent.info.evidence.identity.mode,
    members,
    voters,
    quorum: countsOf(status).quorum,
    isServing: vote.data ?? null,
    leading: voters.map(({ node }) => node).toSorted((a, b) => b.view - a.view)[0] ?? null,
    me: status.statutes.administrators.find(({ key }) => key === steward.signer.publicKey),
    homeKey: home.data.appraisal.is_by_operator ? null : home.data.agent.key,
    loss: isFresh(home) || answers.length > 0 ? null : { since: home.dataUpdatedAt },
  };
  return { cluster, home };
}

/** Something that each node tells of itself, by node id. */
export function useFromEach<T>(
  name: string,
  fetch: (seen: Sighting, earlier: T | undefined) => Promise<T>,
): Fetched<T>[] {
  const { members } = useCluster();
  return useQueries({
    queries: members.map(({ key, live }) => ({
      queryKey: [name, key],
      queryFn: ({ client }: { client: { getQueryData: (key: string[]) => unknown } }) =>
        live
          ? timed([name, key], fetch(live, client.getQueryData([name, key]) as T | undefined))
          : Promise.reject(new Error("No answer.")),
      enabled: live !== null,
      refetchInterval: pace,
      structuralSharing: false,
    })),
  });
}

export function useEvents(): Fetched<(Event[] | undefined)[]> {
  return together(useFromEach("events", ({ agent }) => agent.events()));
}

/** As one result, which is there once any node has answered. */
export function together<T>(each: Fetched<T>[]): Fetched<(T | undefined)[]> {
  const dataUpdatedAt = Math.max(...each.map((one) => one.dataUpdatedAt));
  const failed = each.some(isFresh) ? undefined : each.find((one) => one.errorUpdatedAt > 0);
  return {
    data: dataUpdatedAt > 0 ? each.map(({ data }) => data) : undefined,
    error: failed?.error,
    errorUpdatedAt: failed?.errorUpdatedAt ?? 0,
    dataUpdatedAt,
  };
}
