import type { ReactElement } from "react";

import { toSentence } from "../../api/errors";
import { type Member, useCluster } from "../../cluster/cluster";
import { describeMode } from "../../cluster/join";
import { platformProperties, Verdict } from "../../cluster/joining-node";
import { Card, Empty, Hex, Loading, nodeList, Notice, Page, Properties, Table, timeOfDay } from "../../ui";
import { PolicyCard } from "./policy";

export function Attestation(): ReactElement {
  const { members } = useCluster();
  const note = members.some(({ last }) => last?.appraisal.is_by_operator) ? (
    "The evidence is checked on your own machine."
  ) : (
    <>
      The evidence is checked by the node that serves this console. <code>troika console</code> checks it on your own
      machine.
    </>
  );
  return (
    <Page title="Attestation" note={note}>
      <PolicyCard />
      {members.map((member) => (
        <NodeCard key={member.key} member={member} />
      ))}
    </Page>
  );
}

function NodeCard({ member: { id, key, last, live, lastAt, isUnreachable } }: { member: Member }): ReactElement {
  const { members } = useCluster();
  const refusers = members.filter((peer) => peer.live?.node.attestation.refused[id] !== undefined);
  const byPeers = refusers[0]?.live?.node.attestation.refused[id];
  const refusal = byPeers && (
    <Notice tone="bad">{toSentence(`refused by ${nodeList(refusers.map(({ id }) => id))}: ${byPeers}`)}</Notice>
  );
  if (!last) {
    return (
      <Card title={`Node ${id}`}>
        {refusal}
        {isUnreachable ? <Empty>It does not answer.</Empty> : <Loading />}
      </Card>
    );
  }
  const { claims, refusal: byPolicy } = last.appraisal;
  const { collateral_alarm } = last.node.attestation;
  const reason = claims?.tcb
    ? "Its quote is genuine, and meets the policy."
    : "Its software is not attested by hardware.";
  return (
    <Card
      title={`Node ${id}`}
      note={!live && `It does not answer. This is stale, from ${timeOfDay(lastAt)}.`}
      actions={<Verdict claims={claims} refusal={byPeers ?? byPolicy} />}
    >
      {refusal}
      {byPolicy && !byPeers && (
        <Notice tone="bad">{toSentence(byPolicy)} It will not be admitted when it next starts.</Notice>
      )}
      {collateral_alarm && <Notice tone="warning">{toSentence(collateral_alarm)}</Notice>}
      <Properties
        items={{
          "Runs in": describeMode(last.agent.info),
          "Node key": <Hex value={key} isFull />,
          ...platformProperties(claims),
          Verdict: toSentence(byPeers ?? byPolicy ?? reason),
        }}
      />
      {last.node.mode !== "native" && (
        <Table
          label={`Compartments of node ${id}`}
          rows={Object.entries(claims?.enclaves ?? {})}
          empty="Its evidence cannot be read."
          columns={[
            ["Compartment", ([role]) => role],
            ["Measurement", ([, { measurement }]) => <Hex value={measurement} isFull />],
            ["Signer", ([, { signer }]) => <Hex value={signer} isFull />],
            ["Version", ([, { version, is_debug }]) => `${version}${is_debug ? ", debug" : ""}`, "number"],
          ]}
        />
      )}
    </Card>
  );
}
