// Adding, replacing and removing nodes.

import { type ReactElement, useState } from "react";

import { type Member, useCluster, useDisabledReason } from "../../cluster/cluster";
import { QuorumDialog } from "../../cluster/dialogs";
import { appraiseJoiningNode, claim, type JoiningNode } from "../../cluster/join";
import { AddressesDialog, ClaimFields, JoiningNodeCard } from "../../cluster/joining-node";
import { reconfigure, RECONFIGURE_WARNING } from "../../cluster/reconfigure";
import { Checkbox, DialogButton, Form, type FormValues, Hex, type Submit } from "../../ui";

const NODES_MAX = 7;
const SERVES_CONSOLE = "This console is served through that node. Sign in on a node that stays in the cluster.";
const REMOVAL_WARNING =
  "Its host still has the node's data. In any mode but sgx, replace the certificate and the tokens too.";

export function Add(): ReactElement {
  const { resizeStep } = useCluster();
  return (
    <DialogButton label="Add nodes" title={resizeStep === 1 ? "Add a node" : "Add two nodes"}>
      <JoinForm />
    </DialogButton>
  );
}

export function Replace({ member }: { member: Member }): ReactElement {
  return (
    <DialogButton label="Replace" name={`Replace node ${member.id}`}>
      <JoinForm replaced={member} />
    </DialogButton>
  );
}

function JoinForm(props: { replaced?: Member }): ReactElement {
  // Kept in state, because this node id belongs to another key after the reconfiguration.
  const [replaced] = useState(props.replaced);
  const { admin, members, status, originKey, resizeStep } = useCluster();
  const [nodes, setNodes] = useState<JoiningNode[] | null>(null);
  const disabledReason =
    useDisabledReason("every node", replaced ? [replaced.id] : []) ??
    (replaced?.key === originKey ? SERVES_CONSOLE : null);
  const [reference, policy] = [members.find(({ last }) => last)?.last?.agent.info, status.access_config.policy.value];
  const isOne = replaced !== undefined || resizeStep === 1;

  if (!nodes || !reference) {
    const suffixes = isOne ? [""] : [" 1", " 2"];
    const claimAll = (values: FormValues): Promise<JoiningNode[]> =>
      Promise.all(suffixes.map((one) => claim(admin, values.text(`address${one}`), values.text(`code${one}`))));
    const full = !replaced && members.length >= NODES_MAX ? `A cluster has at most ${NODES_MAX} nodes.` : null;
    return (
      <Form
        key="claim"
        submitLabel="Claim"
        disabledReason={disabledReason ?? full}
        onSubmit={claimAll}
        onDone={setNodes}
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

  const submit: Submit<void> = async (_, onProgress) => {
    for (const node of nodes) {
      const { refusal } = await appraiseJoiningNode(admin, node, reference, policy);
      if (refusal) throw new Error(`${node.addresses.console} is refused: ${refusal}`);
    }
    await reconfigure(admin, { add: nodes, remove: replaced ? [replaced.key] : [] }, onProgress);
  };
  return (
    <Form submitLabel={replaced ? "Replace" : "Add"} isDangerous disabledReason={disabledReason} onSubmit={submit}>
      {nodes.map((node) => {
        const { key, addresses } = node;
        const move = (moved: JoiningNode["addresses"]): void =>
          setNodes(nodes.map((one) => (one.key === key ? { key, addresses: moved } : one)));
        const actions = <AddressesDialog name={addresses.console} addresses={addresses} onChange={move} />;
        return <JoiningNodeCard key={key} node={node} reference={reference} policy={policy} actions={actions} />;
      })}
      <p>
        {RECONFIGURE_WARNING} {replaced && `The current node ${replaced.id} is removed permanently. ${REMOVAL_WARNING}`}
      </p>
      <Checkbox required>I trust {isOne ? "this node" : "these nodes"} with the cluster's secrets.</Checkbox>
    </Form>
  );
}

export function Remove(): ReactElement {
  const { admin, members, originKey, nodesMin, resizeStep } = useCluster();
  const submit: Submit<void> = async (values, onProgress) => {
    const remove = values.all("remove");
    if (remove.length !== resizeStep)
      throw new Error(resizeStep === 1 ? "Choose one node." : "Choose two nodes, because a cluster has 3, 5 or 7.");
    if (remove.some((key) => key === originKey)) throw new Error(SERVES_CONSOLE);
    await reconfigure(admin, { remove }, onProgress);
  };
  const least = members.length <= nodesMin ? `A cluster has at least ${nodesMin} nodes. Replace one instead.` : null;
  return (
    <QuorumDialog
      label="Remove nodes"
      title={resizeStep === 1 ? "Remove a node" : "Remove two nodes"}
      submitLabel="Remove"
      isDangerous
      disabledReason={least}
      onSubmit={submit}
    >
      <fieldset>
        <legend>Nodes to remove</legend>
        {members.map(({ id, key }) => (
          <Checkbox key={key} name="remove" value={key}>
            Node {id} <Hex value={key} />
          </Checkbox>
        ))}
      </fieldset>
      <p>
        {RECONFIGURE_WARNING} The cluster then {resizeStep === 1 ? "may tolerate" : "tolerates"} one failure fewer, and
        node ids may change. A removed node cannot rejoin. {REMOVAL_WARNING}
      </p>
    </QuorumDialog>
  );
}
