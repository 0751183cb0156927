import type { ReactElement } from "react";
import { Link, Route, Switch } from "wouter";

import { inWords } from "../../api/errors";
import type { Addresses } from "../../api/types";
import { type Member, useCluster } from "../../cluster/cluster";
import { NodeState } from "../../cluster/node-state";
import { useObstacle } from "../../cluster/obstacles";
import { AddressesDialog } from "../../cluster/recruiting";
import { useSteward } from "../../session/session";
import { Hex } from "../../ui/hex";
import { Card, Links, Page } from "../../ui/layout";
import { Table } from "../../ui/table";
import { ColdStart } from "./cold-start";
import { Logs } from "./logs";
import { Add, Remove, Replace } from "./reshaping";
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
  const where = ({ addresses, isSilent, error }: Member): ReactElement => (
    <>
      <div>{addresses.console}</div>
      <div className="hint">{isSilent && error ? inWords(error) : `peer ${addresses.peer}`}</div>
    </>
  );
  return (
    <Card title="Members" note="A node is its key, whatever its address." actions={actions}>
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
  const [steward, { status }, obstacle] = [useSteward(), useCluster(), useObstacle("nothing")];
  const move = async (addresses: Addresses): Promise<void> => {
    const answering = (await steward.survey()).flatMap((seen) => seen ?? []);
    const directory = (steward.known ?? status).statutes.addresses.value;
    await steward.proclaim(answering, { "set-addresses": { ...directory, [member.key]: addresses } });
  };
  return (
    <div className="row tight">
      <Link href={`/nodes/logs?node=${member.id}`} aria-label={`Logs of node ${member.id}`} className="button plain">
        Logs
      </Link>
      <AddressesDialog name={`node ${member.id}`} addresses={member.addresses} obstacle={obstacle} onChange={move} />
      <Restart only={member.id} />
      <Replace member={member} />
    </div>
  );
}
