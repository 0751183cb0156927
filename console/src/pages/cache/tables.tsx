import type { ReactElement } from "react";

import type { Histories } from "../../cluster/activity";
import { useCluster } from "../../cluster/cluster";
import { Badge, count, duration, NONE, size, TableCard } from "../../ui";

const PATHS_SHOWN = 10;

export function ReadMode({ isServing }: { isServing: boolean }): ReactElement {
  return isServing ? <Badge tone="good">Fast reads</Badge> : <Badge tone="warning">Ordering all reads</Badge>;
}

export function NodesCard({ histories }: { histories: Histories }): ReactElement {
  const { members } = useCluster();
  const rows = histories.flatMap((history, id) =>
    history ? [{ ...history.cache, id, isLive: !!members[id]?.live }] : [],
  );
  const time = (microseconds: number | null | undefined): string =>
    microseconds ? duration(microseconds / 1000) : NONE;
  return (
    <TableCard
      title="Nodes"
      label="Caches"
      rows={rows}
      isStale={({ isLive }) => !isLive}
      columns={[
        ["Node", ({ id, isLive }) => (isLive ? id : `${id} (stale)`)],
        ["Now", ({ serving }) => <ReadMode isServing={serving} />],
        ["Entries", ({ entries }) => count(entries), "number"],
        ["Size", ({ bytes }) => size(bytes), "number"],
        ["Fast read", ({ fast_read_us }) => time(fast_read_us), "number"],
        ["Ordered read", ({ ordered_read_us }) => time(ordered_read_us), "number"],
        ["Switches", ({ switches }) => count(switches), "number"],
      ]}
    />
  );
}

export function MostMissed({ histories }: { histories: Histories }): ReactElement {
  const byPath = new Map<string, number>();
  for (const { path, misses } of histories.flatMap((history) => history?.cache.most_missed ?? [])) {
    byPath.set(path, (byPath.get(path) ?? 0) + misses);
  }
  return (
    <TableCard
      title="Paths that miss most"
      note="Since each node started."
      rows={[...byPath].toSorted((a, b) => b[1] - a[1]).slice(0, PATHS_SHOWN)}
      empty="No read has missed."
      columns={[
        ["Path", ([path]) => <code>{path}</code>, "wide"],
        ["Misses", ([, misses]) => count(misses), "number"],
      ]}
    />
  );
}
