// Adding, replacing and removing nodes.

import { type ReactElement, useState } from "react";

import { type Member, useCluster } from "../../cluster/cluster";
import { useObstacle } from "../../cluster/obstacles";
import { countsOf } from "../../cluster/protocol";
import { AddressesDialog, ClaimFields, RecruitCard } from "../../cluster/recruiting";
import { claim, examine, type Recruit } from "../../cluster/recruits";
import { NEW_TERM, reshape } from "../../cluster/terms";
import { useSteward } from "../../session/session";
import { Cancel, DialogButton, DialogForm, FormDialog } from "../../ui/dialog";
import { Check, Form, type Submit, type Values } from "../../ui/form";
import { Hex } from "../../ui/hex";

const NODES_MAX = 7;
const AFTERWARDS = "Its host keeps what it held. In any mode but sgx, replace the certificate and the tokens too.";

export function Add(): ReactElement {
  const { step } = countsOf(useCluster().status);
  return (
    <DialogButton label="Add nodes" title={step === 1 ? "Add a node" : "Add two nodes"}>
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
  const isOne = leaver !== undefined || countsOf(status).step === 1;

  if (!recruits || !model) {
    const suffixes = isOne ? [""] : [" 1", " 2"];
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
          {isOne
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
      <Check required>I trust {isOne ? "this node" : "these nodes"} with the cluster's secrets.</Check>
    </DialogForm>
  );
}

const ELSEWHERE = "This console is served through that node. Sign in on one that stays.";

export function Remove(): ReactElement {
  const [steward, { members, status, homeKey }, obstacle] = [useSteward(), useCluster(), useObstacle("quorum")];
  const { nodesMin, step } = countsOf(status);
  const submit: Submit<void> = async (values, tell) => {
    const remove = values.all("leavers");
    if (remove.length !== step)
      throw new Error(step === 1 ? "Choose one node." : "Choose two nodes, because a cluster has 3, 5 or 7.");
    if (remove.some((key) => key === homeKey)) throw new Error(ELSEWHERE);
    await reshape(steward, { remove }, tell);
  };
  const least = members.length <= nodesMin ? `A cluster has at least ${nodesMin} nodes. Replace one instead.` : null;
  return (
    <FormDialog
      label="Remove nodes"
      title={step === 1 ? "Remove a node" : "Remove two nodes"}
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
        {NEW_TERM} The cluster then {step === 1 ? "may outlast" : "outlasts"} one failure fewer, and node ids may
        change. A removed node cannot come back. {AFTERWARDS}
      </p>
    </FormDialog>
  );
}
