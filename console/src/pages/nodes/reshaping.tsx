// Adding, replacing and removing nodes.

import { type ReactElement, useState } from "react";

import { type Member, useCluster } from "../../cluster/cluster";
import { useObstacle } from "../../cluster/obstacles";
import { AddressesDialog, ClaimFields, RecruitCard } from "../../cluster/recruiting";
import { claim, examine, type Recruit } from "../../cluster/recruits";
import { NEW_TERM, reshape } from "../../cluster/terms";
import { useSteward } from "../../session/session";
import { Cancel, DialogButton, DialogForm, FormDialog } from "../../ui/dialog";
import { Check, Form, type Submit, type Values } from "../../ui/form";
import { Hex } from "../../ui/hex";

const [NODES_MIN, NODES_MAX] = [3, 7];
const AFTERWARDS = "Its host keeps what it held. In any mode but sgx, replace the certificate and the tokens too.";

export function Add(): ReactElement {
  return (
    <DialogButton label="Add nodes" title="Add two nodes">
      {(close) => <Recruiting close={close} />}
    </DialogButton>
  );
}

export function Replace({ member }: { member: Member }): ReactElement {
  const title = `Replace node ${member.id}`;
  return (
    <DialogButton label="Replace" name={title} title={title}>
      {(close) => <Recruiting leaver={member} close={close} />}
    </DialogButton>
  );
}

function Recruiting(props: { leaver?: Member; close: () => void }): ReactElement {
  // Its place has another key once the term has begun.
  const [leaver] = useState(props.leaver);
  const [steward, { members, status, homeKey }] = [useSteward(), useCluster()];
  const [recruits, setRecruits] = useState<Recruit[] | null>(null);
  const obstacle = useObstacle("every node", leaver ? [leaver.id] : []) ?? (leaver?.key === homeKey ? ELSEWHERE : null);
  const [model, policy] = [members.find(({ last }) => last)?.last?.agent.info, status.statutes.policy.value];

  if (!recruits || !model) {
    const suffixes = leaver ? [""] : [" 1", " 2"];
    const claimAll = (values: Values): Promise<Recruit[]> =>
      Promise.all(suffixes.map((one) => claim(steward, values.text(`address${one}`), values.text(`code${one}`))));
    const full = !leaver && members.length >= NODES_MAX ? `A cluster has at most ${NODES_MAX} nodes.` : null;
    return (
      <Form
        submitLabel="Claim"
        obstacle={obstacle ?? full}
        beside={<Cancel />}
        onSubmit={claimAll}
        onDone={setRecruits}
      >
        <p>
          {leaver
            ? "Start a blank node, and enter"
            : "A cluster grows by two. Start two blank nodes, and enter for each"}{" "}
          its address and the claim code that it shows. You see the evidence before anything changes.
        </p>
        {suffixes.map((suffix) => (
          <ClaimFields key={suffix} suffix={suffix} />
        ))}
      </Form>
    );
  }

  const submit: Submit<void> = async (_, tell) => {
    for (const recruit of recruits) {
      const { refusal } = await examine(steward, recruit, model, policy);
      if (refusal) throw new Error(`${recruit.addresses.console} is refused: ${refusal}`);
    }
    await reshape(steward, { add: recruits, remove: leaver ? [leaver.key] : [] }, tell);
  };
  return (
    <DialogForm
      submitLabel={leaver ? "Replace" : "Add"}
      isDangerous
      obstacle={obstacle}
      onSubmit={submit}
      close={props.close}
    >
      {recruits.map(({ key, addresses }) => {
        const move = (moved: Recruit["addresses"]): void =>
          setRecruits(recruits.map((one) => (one.key === key ? { key, addresses: moved } : one)));
        const actions = <AddressesDialog name={addresses.console} addresses={addresses} onChange={move} />;
        return <RecruitCard key={key} recruit={{ key, addresses }} model={model} policy={policy} actions={actions} />;
      })}
      <p>
        {NEW_TERM} {leaver && `The present node ${leaver.id} is removed for good. ${AFTERWARDS}`}
      </p>
      <Check required>I trust {leaver ? "this node" : "these nodes"} with the cluster's secrets.</Check>
    </DialogForm>
  );
}

const ELSEWHERE = "This console is served through that node. Sign in on one that stays.";

export function Remove(): ReactElement {
  const [steward, { members, homeKey }, obstacle] = [useSteward(), useCluster(), useObstacle("quorum")];
  const submit: Submit<void> = async (values, tell) => {
    const remove = values.all("leavers");
    if (remove.length !== 2) throw new Error("Choose two nodes, because a cluster has 3, 5 or 7.");
    if (remove.some((key) => key === homeKey)) throw new Error(ELSEWHERE);
    await reshape(steward, { remove }, tell);
  };
  const least = members.length <= NODES_MIN ? `A cluster has at least ${NODES_MIN} nodes. Replace one instead.` : null;
  return (
    <FormDialog
      label="Remove nodes"
      title="Remove two nodes"
      submitLabel="Remove"
      isDangerous
      obstacle={obstacle ?? least}
      onSubmit={submit}
    >
      <fieldset>
        <legend>Nodes to remove</legend>
        {members.map(({ id, key }) => (
          <Check key={key} name="leavers" value={key}>
            Node {id} <Hex value={key} />
          </Check>
        ))}
      </fieldset>
      <p>
        {NEW_TERM} The cluster then outlasts one failure fewer, and node ids may change. A removed node cannot come
        back. {AFTERWARDS}
      </p>
    </FormDialog>
  );
}
