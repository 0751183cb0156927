import type { ReactElement, ReactNode } from "react";

import type { Machine } from "../../api/types";
import { useCluster, useDisabledReason } from "../../cluster/cluster";
import { NodeState } from "../../cluster/node-state";
import { usePollEachNode } from "../../cluster/queries";
import { Badge, Field, FormDialog, NONE, type Submit, TableCard } from "../../ui";
import { install, readUpdate } from "./install-update";

export function Updates(): ReactElement {
  const { admin, members } = useCluster();
  const disabledReason = useDisabledReason("every node");
  const machines = usePollEachNode("machine", ({ agent }) => agent.machine()).map(({ data }) => data);
  const nonAppliance = machines.indexOf(null);
  const manualUpgrade = `Node ${nonAppliance} is not an appliance, so it must be upgraded on its own machine.`;
  const submit: Submit<ReactElement> = async (values, onProgress) => {
    const update = await readUpdate(values.files("update")[0]);
    for (const { id } of members) await install(admin, id, update, onProgress);
    return <p>All nodes are up and run release {update.release}.</p>;
  };
  const actions = (
    <FormDialog
      label="Update"
      title="Update every node in turn"
      isDangerous
      disabledReason={nonAppliance < 0 ? disabledReason : manualUpgrade}
      onSubmit={submit}
    >
      <p>
        Each appliance checks the update's signature, writes it to its spare partition and reboots. A node that does not
        rejoin the cluster rolls back automatically, and the remaining nodes are then not updated. If the policy lists
        measurements, the new ones are added. Keep this page open.
      </p>
      <Field name="update" label="Update file" type="file" accept=".update" required />
    </FormDialog>
  );
  return (
    <TableCard
      title="Updates"
      note="These releases are reported by the untrusted hosts. The Attestation page shows what the enclaves run."
      actions={actions}
      label="Images"
      rows={members}
      columns={[
        ["Node", ({ id }) => id],
        ["Role", (member) => <NodeState member={member} />],
        ["Release", ({ id }) => (machines[id] === null ? "Not an appliance" : (machines[id]?.release ?? NONE))],
        ["Last update", ({ id }) => updateState(machines[id]), "wide"],
      ]}
    />
  );
}

function updateState(machine: Machine | null | undefined): ReactNode {
  if (machine?.is_on_trial) return <Badge tone="warning">On trial</Badge>;
  return machine?.failed_release ? <Badge tone="bad">Fell back from {machine.failed_release}</Badge> : NONE;
}
