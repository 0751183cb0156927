// Each node's client connections, their memory use, and its refusals.

import type { ReactElement } from "react";

import type { Sample } from "../../api/types";
import type { Histories } from "../../cluster/activity";
import { type Member, useCluster } from "../../cluster/cluster";
import { count, NONE, size, TableCard } from "../../ui";

export function Clients({ histories }: { histories: Histories }): ReactElement {
  const { members } = useCluster();
  const cell =
    (show: (load: Sample["clients"]) => string) =>
    ({ id }: Member): string => {
      const load = histories[id]?.samples.at(-1)?.clients;
      return load ? show(load) : NONE;
    };
  return (
    <TableCard
      title="Clients"
      note="Refusals and closed connections are counted since the node started."
      rows={members}
      isStale={({ live }) => !live}
      columns={[
        ["Node", ({ id }) => id],
        ["Connections", cell((load) => count(load.connections)), "number"],
        ["Memory", cell((load) => `${size(load.memory_bytes)} of ${size(load.memory_budget_bytes)}`), "number"],
        ["Refused: memory", cell(({ refused }) => count(refused.memory)), "number"],
        ["Refused: connections", cell(({ refused }) => count(refused.connections)), "number"],
        ["Refused: queue", cell(({ refused }) => count(refused.queue)), "number"],
        ["Closed to free memory", cell(({ shed }) => count(shed.stalled + shed.largest)), "number"],
      ]}
    />
  );
}
