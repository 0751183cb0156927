import type { ReactElement } from "react";

import type { Steward } from "../../api/steward";
import { useCluster } from "../../cluster/cluster";
import { useObstacle } from "../../cluster/obstacles";
import { awaitReturn, excuse } from "../../cluster/one-at-a-time";
import { persist } from "../../cluster/until";
import { useSteward } from "../../session/session";
import { FormDialog } from "../../ui/dialog";
import type { Submit } from "../../ui/form";

/** Of one node, or else of each in turn. */
export function Restart({ only }: { only?: number }): ReactElement {
  const [steward, { members }] = [useSteward(), useCluster()];
  const obstacle = useObstacle("every node", only === undefined ? [] : [only]);
  const ids = only === undefined ? members.map(({ id }) => id) : [only];
  const submit: Submit<ReactElement> = async (_, tell) => {
    for (const id of ids) {
      tell(`Restarting node ${id}, and waiting until it votes…`);
      await restart(steward, id);
    }
    return <p>Every node votes again.</p>;
  };
  const title = only === undefined ? "Restart every node in turn" : `Restart node ${only}`;
  return (
    <FormDialog
      label={only === undefined ? "Rolling restart" : "Restart"}
      name={only === undefined ? undefined : title}
      title={title}
      submitLabel="Restart"
      isDangerous
      obstacle={obstacle}
      onSubmit={submit}
    >
      <p>
        A node starts again with the release that its node.toml names, and closes its clients' connections. The others
        go on serving, and outlast one failure fewer until it votes.
        {only === undefined && " The next begins only then, so keep this page open."}
      </p>
    </FormDialog>
  );
}

async function restart(steward: Steward, id: number): Promise<void> {
  const { agent, cluster } = await persist(() => excuse(steward, id));
  await agent.send(await steward.sign(cluster, "restart"));
  await awaitReturn(steward, id, agent.incarnation);
}
