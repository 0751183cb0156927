// A forced start without some nodes. The remaining nodes first agree on a state. The second command names that
// state's hash, so it cannot be replayed to start any other state.

import { type ReactElement, useState } from "react";

import type { AdminClient, NodeReport } from "../../api/admin-client";
import type { Action, StartProposal } from "../../api/types";
import { useCluster, useDisabledReason } from "../../cluster/cluster";
import { NodeState } from "../../cluster/node-state";
import { pollUntil } from "../../cluster/retry";
import {
  Button,
  Card,
  Checkbox,
  count,
  Form,
  Hex,
  nodeList,
  Notice,
  numbered,
  Properties,
  type Submit,
} from "../../ui";

/** The command must contain this exact text. */
const RISK = "A write that only the absent nodes and a rolled-back one hold is lost for good.";
const TIMEOUT_MS = 120_000;

interface Agreement extends StartProposal {
  absent: number[];
}

export function ColdStart(): ReactElement {
  const [agreement, setAgreement] = useState<Agreement | null>(null);
  const [hasStarted, setStarted] = useState(false);
  const finish = (): void => {
    setStarted(true);
    setAgreement(null);
  };
  return (
    <Card
      title="Start without a node"
      note="Once too many nodes have restarted for a quorum, the cluster waits for every node, so that no write is lost."
    >
      {hasStarted && <Notice tone="good">The cluster has started. Restart the absent nodes, or replace them.</Notice>}
      {agreement ? (
        <Start agreement={agreement} onDone={finish} onBack={() => setAgreement(null)} />
      ) : (
        <Agree onDone={setAgreement} />
      )}
    </Card>
  );
}

function Agree({ onDone }: { onDone: (agreement: Agreement) => void }): ReactElement {
  const { admin, members, unreachable, forcedStartQuorum, isServing } = useCluster();
  const disabledReason = useDisabledReason("nothing");
  const agree: Submit<Agreement> = async (values, onProgress) => {
    const absent = values.all("absent").map(Number);
    if (absent.length === 0) throw new Error("Choose the nodes to start without.");
    if (!(await getPresentStatuses(admin, absent))) throw new Error("Every other node must answer.");
    onProgress("The other nodes compare what they have stored…");
    const proposed = async (): Promise<StartProposal | null> => {
      const present = await getPresentStatuses(admin, absent);
      const first = present?.[0]?.node.proposal;
      if (first && present.every(({ node }) => node.proposal?.state_hash === first.state_hash)) return first;
      // A node that is still voting restarts when it gets this command, and must then get it again.
      if (present) await admin.broadcast(present, forcedStart(absent, null));
      return null;
    };
    const failure = "The other nodes did not agree on a state. Their logs may say why.";
    return { absent, ...(await pollUntil(proposed, TIMEOUT_MS, failure)) };
  };
  const tooFew =
    members.length - unreachable.length < forcedStartQuorum &&
    `${forcedStartQuorum} nodes must take part. First start ${numbered("node", unreachable, "disjunction")}.`;
  const needless = isServing !== false && "The cluster has a quorum, so a forced start is not needed.";
  return (
    <Form
      submitLabel="Have the others agree on a state"
      disabledReason={disabledReason ?? (needless || tooFew || null)}
      onSubmit={agree}
      onDone={onDone}
    >
      <p>
        Step 1 of 2. Restarting the missing node is always safer. If that is impossible, the other nodes stop and agree
        on the latest state that they hold. Nothing starts until you accept that state.
      </p>
      <fieldset key={unreachable.join()}>
        <legend>Start without</legend>
        {members.map((member) => (
          <Checkbox key={member.key} name="absent" value={member.id} defaultChecked={unreachable.includes(member.id)}>
            <span className="row tight">
              Node {member.id} <NodeState member={member} />
            </span>
          </Checkbox>
        ))}
      </fieldset>
    </Form>
  );
}

interface StartProps {
  agreement: Agreement;
  onDone: () => void;
  onBack: () => void;
}

function Start({ agreement, onDone, onBack }: StartProps): ReactElement {
  const { admin } = useCluster();
  const { absent, state_hash, order: batch } = agreement;
  const start: Submit<void> = async (_, onProgress) => {
    const present = await getPresentStatuses(admin, absent);
    if (!present?.every(({ node }) => node.proposal?.state_hash === state_hash)) {
      throw new Error("The nodes no longer agree on that state. Go back a step.");
    }
    await admin.broadcast(present, forcedStart(absent, state_hash));
    onProgress("The command was sent. Waiting for a quorum…");
    const failure = "The cluster has not started. Go back, and repeat both steps.";
    await pollUntil(() => admin.getVotedStatus(), TIMEOUT_MS, failure);
  };
  return (
    <Form
      submitLabel="Start from this state"
      isDangerous
      secondaryActions={<Button onClick={onBack}>Back</Button>}
      onSubmit={start}
      onDone={onDone}
    >
      <p>Step 2 of 2. The other nodes have stopped, and agree. The cluster will start from exactly this state.</p>
      <Properties
        items={{ Without: nodeList(absent), "Last batch": count(batch), State: <Hex value={state_hash} isFull /> }}
      />
      <Checkbox required>I accept the risk. {RISK}</Checkbox>
    </Form>
  );
}

function forcedStart(absent: number[], state_hash: string | null): Action {
  return { "start-without": { absent, state_hash, risk: RISK } };
}

/** The statuses of all nodes that are not absent, or null if any of them does not answer. */
async function getPresentStatuses(admin: AdminClient, absent: number[]): Promise<NodeReport[] | null> {
  const present = (await admin.getAllStatuses()).filter((_, id) => !absent.includes(id));
  return present.every((report) => report !== null) ? present : null;
}
