import type { ReactElement } from "react";

import type { AdminClient } from "../../api/admin-client";
import { useCluster, useDisabledReason } from "../../cluster/cluster";
import { retry } from "../../cluster/retry";
import { requireOthersVoting, waitForRejoin } from "../../cluster/rolling";
import { FormDialog, type Submit } from "../../ui";

/** Restarts node `only`, or every node in turn. */
export function Restart({ only }: { only?: number }): ReactElement {
  const { admin, members } = useCluster();
  const disabledReason = useDisabledReason("every node", only === undefined ? [] : [only]);
  const ids = only === undefined ? members.map(({ id }) => id) : [only];
  const submit: Submit<ReactElement> = async (_, onProgress) => {
    for (const id of ids) {
      onProgress(`Restarting node ${id}, and waiting until it is up…`);
      await restart(admin, id);
    }
    return <p>All nodes are up again.</p>;
  };
  const title = only === undefined ? "Restart every node in turn" : `Restart node ${only}`;
  return (
    <FormDialog
      label={only === undefined ? "Rolling restart" : "Restart"}
      name={only === undefined ? undefined : title}
      title={title}
      submitLabel="Restart"
      isDangerous
      disabledReason={disabledReason}
      onSubmit={submit}
    >
      <p>
        A node restarts with the release that its node.toml names, and closes its clients' connections. The other nodes
        keep serving, but tolerate one failure fewer until it is up.
        {only === undefined && " The next node restarts only then, so keep this page open."}
      </p>
    </FormDialog>
  );
}

async function restart(admin: AdminClient, id: number): Promise<void> {
  const { agent, cluster } = await retry(() => requireOthersVoting(admin, id));
  await agent.send(await admin.sign(cluster, "restart"));
  await waitForRejoin(admin, id, agent.incarnation);
}
