import type { ReactElement } from "react";
import { Link } from "wouter";

import { errorMessage } from "../../api/errors";
import type { Addresses } from "../../api/types";
import { type Member, useCluster, useDisabledReason } from "../../cluster/cluster";
import { AddressesDialog } from "../../cluster/joining-node";
import { NodeState } from "../../cluster/node-state";
import { Hex, type Routes, TabbedPage, TableCard } from "../../ui";
import { ColdStart } from "./cold-start";
import { Logs } from "./logs";
import { Add, Remove, Replace } from "./membership";
import { Restart } from "./restart";
import { Updates } from "./updates";

const TABS: Routes = [
  ["/nodes", "Members", Members],
  ["/nodes/logs", "Logs", Logs],
  ["/nodes/updates", "Updates", Updates],
  ["/nodes/cold-start", "Cold start", ColdStart],
];

export function Nodes(): ReactElement {
  return (
    <TabbedPage title="Nodes" tabs={TABS}>
      <Members />
    </TabbedPage>
  );
}

function Members(): ReactElement {
  const { members } = useCluster();
  const actions = (
    <>
      <Restart />
      <Remove />
      <Add />
    </>
  );
  const where = ({ addresses, isUnreachable, error }: Member): ReactElement => (
    <>
      <div>{addresses.console}</div>
      <div className="hint">{isUnreachable && error ? errorMessage(error) : `peer ${addresses.peer}`}</div>
    </>
  );
  return (
    <TableCard
      title="Members"
      note="A node is identified by its key. Its addresses can change."
      actions={actions}
      rows={members}
      columns={[
        ["Node", ({ id }) => id],
        ["Role", (member) => <NodeState member={member} />],
        ["Key", ({ key }) => <Hex value={key} />],
        ["Console", where, "wide"],
        ["Actions", (member) => <Actions member={member} />, "actions"],
      ]}
    />
  );
}

function Actions({ member }: { member: Member }): ReactElement {
  const { id, key, addresses } = member;
  const { admin } = useCluster();
  const disabledReason = useDisabledReason("nothing");
  const move = (addresses: Addresses): Promise<void> => admin.setAddresses(key, addresses);
  return (
    <div className="row tight">
      <Link href={`/nodes/logs?node=${id}`} aria-label={`Logs of node ${id}`} className="button plain">
        Logs
      </Link>
      <AddressesDialog name={`node ${id}`} addresses={addresses} disabledReason={disabledReason} onChange={move} />
      <Restart only={id} />
      <Replace member={member} />
    </div>
  );
}
