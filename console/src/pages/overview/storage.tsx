// The store's size and quota, and each node's free space.

import type { ReactElement } from "react";

import { useCluster } from "../../cluster/cluster";
import { percentOf, storageOf, usageOf } from "../../cluster/storage";
import { NONE, percent, size, Stats, TableCard } from "../../ui";

function sizeIfKnown(bytes: number | null | undefined): string {
  return bytes == null ? NONE : size(bytes);
}

export function Storage(): ReactElement {
  const { members } = useCluster();
  const usage = usageOf(members);
  return (
    <>
      <Stats
        items={{
          Stored: sizeIfKnown(usage?.stored),
          Quota: sizeIfKnown(usage?.quota),
          "Quota used": percent(usage?.quota == null ? null : percentOf(usage.stored, usage.quota)),
        }}
      />
      <TableCard
        title="Disks"
        note="The capacity is the free space plus the node's data. The quota is a little under half of the smallest."
        rows={members}
        isStale={({ live }) => !live}
        columns={[
          ["Node", ({ id }) => id],
          ["Free", ({ last }) => sizeIfKnown(storageOf(last?.node).disk?.free_bytes), "number"],
          ["Capacity", ({ last }) => sizeIfKnown(storageOf(last?.node).disk?.capacity_bytes), "number"],
        ]}
      />
    </>
  );
}
