import type { ReactElement } from "react";
import { Link, Route, Switch } from "wouter";

import { errorMessage } from "../../api/errors";
import type { Addresses } from "../../api/types";
import { type Member, useCluster } from "../../cluster/cluster";
import { useDisabledReason } from "../../cluster/disabled-reason";
import { AddressesDialog } from "../../cluster/joining-node";
import { NodeState } from "../../cluster/node-state";
import { useAdminClient } from "../../session/session";
import { Hex } from "../../ui/hex";
import { Card, Links, Page } from "../../ui/layout";
import { Table } from "../../ui/table";
import { ColdStart } from "./cold-start";
import { Logs } from "./logs";
import { Add, Remove, Replace } from "./membership";
import { Restart } from "./restart";
import { Updates } from "./updates";

export function Nodes(): ReactElement {
  return (
    <Page title="Nodes">
      <Links
        label="Nodes"
        className="tabs"
        items={[
          ["/nodes", "Members"],
          ["/nodes/logs", "Logs"],
          ["/nodes/updates", "Updates"],
          ["/nodes/cold-start", "Cold start"],
        ]}
      />
      <Switch>
        <Route path="/nodes/logs" component={Logs} />
        <Route path="/nodes/updates" component={Updates} />
        <Route path="/nodes/cold-start" component={ColdStart} />
        <Members />
      </Switch>
    </Page>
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
    <Card title="Members" note="A node is identified by its key. Its addresses can change." actions={actions}>
      <Table
        label="Members"
        rows={members}
        keyOf={({ id }) => id}
        columns={[
          ["Node", ({ id }) => id],
          ["Role", (member) => <NodeState member={member} />],
          ["Key", ({ key }) => <Hex value={key} />],
          ["Console", where, "wide"],
          ["Actions", (member) => <Actions member={member} />, "actions"],
        ]}
      />
    </Card>
  );
}

function Actions({ member }: { member: Member }): ReactElement {
  const [admin, disabledReason] = [useAdminClient(), useDisabledReason("nothing")];
  const move = (addresses: Addresses): Promise<void> => admin.setAddresses(member.key, addresses);
  return (
    <div className="row tight">
      <Link href={`/nodes/logs?node=${member.id}`} aria-label={`Logs of node ${member.id}`} className="button plain">
        Logs
      </Link>
      <AddressesDialog
        name={`node ${member.id}`}
        addresses={member.addresses}
        disabledReason={disabledReason}
        onChange={move}
      />
      <Restart only={member.id} />
      <Replace member={member} />
    </div>
  );
}
