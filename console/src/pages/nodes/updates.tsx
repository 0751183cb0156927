import type { ReactElement, ReactNode } from "react";

import type { Machine } from "../../api/types";
import { useCluster, useFromEach } from "../../cluster/cluster";
import { NodeState } from "../../cluster/node-state";
import { useObstacle } from "../../cluster/obstacles";
import { useSteward } from "../../session/session";
import { FormDialog } from "../../ui/dialog";
import { Field, type Submit } from "../../ui/form";
import { NONE } from "../../ui/format";
import { Card } from "../../ui/layout";
import { Badge } from "../../ui/notice";
import { Table } from "../../ui/table";
import { install, readUpdate } from "./updating";

export function Updates(): ReactElement {
  const [steward, { members }, obstacle] = [useSteward(), useCluster(), useObstacle("every node")];
  const machines = useFromEach("machine", ({ agent }) => agent.machine()).map(({ data }) => data);
  const stranger = machines.indexOf(null);
  const submit: Submit<ReactElement> = async (values, tell) => {
    const update = await readUpdate(values.files("update")[0]);
    for (const { id } of members) await install(steward, id, update, tell);
    return <p>Every node votes, as release {update.release}.</p>;
  };
  const actions = (
    <FormDialog
      label="Update"
      title="Update every node in turn"
      submitLabel="Update"
      isDangerous
      obstacle={stranger < 0 ? obstacle : `Node ${stranger} is no appliance, so it is upgraded on its own machine.`}
      onSubmit={submit}
    >
      <p>
        Each appliance checks the update's signature, writes it to its spare partition and reboots. One that does not
        come to vote falls back by itself, and the rest are then left alone. If the policy lists measurements, the new
        ones are added. Keep this page open.
      </p>
      <Field name="update" label="Update file" type="file" accept=".update" required />
    </FormDialog>
  );
  return (
    <Card
      title="Updates"
      note="As each node's host tells it. Attestation shows what its enclaves are."
      actions={actions}
    >
      <Table
        label="Images"
        rows={members}
        keyOf={({ id }) => id}
        columns={[
          ["Node", ({ id }) => id],
          ["Role", (member) => <NodeState member={member} />],
          ["Release", ({ id }) => (machines[id] === null ? "No appliance" : (machines[id]?.release ?? NONE))],
          ["Last update", ({ id }) => verdictOf(machines[id]), "wide"],
        ]}
      />
    </Card>
  );
}

function verdictOf(machine: Machine | null | undefined): ReactNode {
  if (machine?.is_on_trial) return <Badge tone="warning">On trial</Badge>;
  return machine?.failed_release ? <Badge tone="bad">Fell back from {machine.failed_release}</Badge> : NONE;
}
