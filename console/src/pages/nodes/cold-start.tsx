// Starting without some nodes. The others first agree on a state, and the order then names it, so it
// can start nothing else.

import { type ReactElement, useState } from "react";

import type { Sighting, Steward } from "../../api/steward";
import type { Action, Proposal } from "../../api/types";
import { useCluster } from "../../cluster/cluster";
import { NodeState } from "../../cluster/node-state";
import { useObstacle } from "../../cluster/obstacles";
import { countsOf } from "../../cluster/protocol";
import { until } from "../../cluster/until";
import { useSteward } from "../../session/session";
import { Button } from "../../ui/button";
import { Check, Form, type Submit } from "../../ui/form";
import { count, nodeList, numbered } from "../../ui/format";
import { Hex } from "../../ui/hex";
import { Card, Facts } from "../../ui/layout";
import { Notice } from "../../ui/notice";

/** The order must repeat it. */
const RISK = "A write that only the absent nodes and a rolled-back one hold is lost for good.";
const PATIENCE_MS = 120_000;

interface Agreement extends Proposal {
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
      {hasStarted && (
        <Notice tone="good">The cluster has started. Bring the absent nodes back, or replace them.</Notice>
      )}
      {agreement ? (
        <Start agreement={agreement} onDone={finish} onBack={() => setAgreement(null)} />
      ) : (
        <Agree onDone={setAgreement} />
      )}
    </Card>
  );
}

function Agree({ onDone }: { onDone: (agreement: Agreement) => void }): ReactElement {
  const [steward, { members, status, isServing }, obstacle] = [useSteward(), useCluster(), useObstacle("nothing")];
  const { starters } = countsOf(status);
  const silent = members.filter(({ isSilent }) => isSilent).map(({ id }) => id);
  const agree: Submit<Agreement> = async (values, tell) => {
    const absent = values.all("absent").map(Number);
    if (absent.length === 0) throw new Error("Choose the nodes to start without.");
    if (!(await gather(steward, absent))) throw new Error("Every other node must answer.");
    tell("The other nodes compare what they have stored…");
    const proposed = async (): Promise<Proposal | null> => {
      const present = await gather(steward, absent);
      const first = present?.[0]?.node.proposal;
      if (first && present.every(({ node }) => node.proposal?.state_hash === first.state_hash)) return first;
      // A node that still votes starts again on hearing it, and must then be told once more.
      if (present) await steward.proclaim(present, order(absent, null));
      return null;
    };
    return {
      absent,
      ...(await until(proposed, PATIENCE_MS, "The other nodes agree on no state. Their logs may say why.")),
    };
  };
  const tooFew =
    members.length - silent.length < starters &&
    `${starters} nodes must take part. First start ${numbered("node", silent, "disjunction")}.`;
  const needless = isServing !== false && "The cluster has a quorum, so there is no need.";
  return (
    <Form
      submitLabel="Have the others agree on a state"
      obstacle={obstacle ?? (needless || tooFew || null)}
      onSubmit={agree}
      onDone={onDone}
    >
      <p>
        Step 1 of 2. Bringing the missing node back is always safer. If that cannot be, the others stop and agree on the
        latest state that they hold. Nothing starts until you accept that.
      </p>
      <fieldset key={silent.join()}>
        <legend>Start without</legend>
        {members.map((member) => (
          <Check key={member.key} name="absent" value={member.id} defaultChecked={silent.includes(member.id)}>
            <span className="row tight">
              Node {member.id} <NodeState member={member} />
            </span>
          </Check>
        ))}
      </fieldset>
    </Form>
  );
}

function Start({
  agreement,
  onDone,
  onBack,
}: {
  agreement: Agreement;
  onDone: () => void;
  onBack: () => void;
}): ReactElement {
  const steward = useSteward();
  const { absent, state_hash, order: batch } = agreement;
  const start: Submit<void> = async (_, tell) => {
    const present = await gather(steward, absent);
    if (!present?.every(({ node }) => node.proposal?.state_hash === state_hash)) {
      throw new Error("The nodes no longer agree on that state. Go back a step.");
    }
    await steward.proclaim(present, order(absent, state_hash));
    tell("The order is given. Waiting for a quorum…");
    await until(() => steward.consult(), PATIENCE_MS, "The cluster has not started. Go back, and repeat both steps.");
  };
  return (
    <Form
      submitLabel="Start from this state"
      look="danger"
      beside={<Button onClick={onBack}>Back</Button>}
      onSubmit={start}
      onDone={onDone}
    >
      <p>Step 2 of 2. The other nodes have stopped, and agree. Your order starts exactly this state, and no other.</p>
      <Facts
        items={[
          ["Without", nodeList(absent)],
          ["Last batch", count(batch)],
          ["State", <Hex value={state_hash} isWhole />],
        ]}
      />
      <Check required>I accept the risk. {RISK}</Check>
    </Form>
  );
}

function order(absent: number[], state_hash: string | null): Action {
  return { "start-without": { absent, state_hash, risk: RISK } };
}

/** All the others, if they answer. */
async function gather(steward: Steward, absent: number[]): Promise<Sighting[] | null> {
  const present = (await steward.survey()).filter((_, id) => !absent.includes(id));
  return present.every((seen) => seen !== null) ? present : null;
}
