import type { ReactElement } from "react";

import { sentence } from "../../api/errors";
import { type Member, useCluster } from "../../cluster/cluster";
import { platformFacts, Verdict } from "../../cluster/recruiting";
import { kindInWords } from "../../cluster/recruits";
import { clock, nodeList } from "../../ui/format";
import { Hex } from "../../ui/hex";
import { Card, Facts, Page } from "../../ui/layout";
import { Loading } from "../../ui/loaded";
import { Empty, Notice } from "../../ui/notice";
import { Table } from "../../ui/table";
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

function NodeCard({ member: { id, key, last, live, lastAt, isSilent } }: { member: Member }): ReactElement {
  const { members } = useCluster();
  const refusers = members.filter((peer) => peer.live?.node.attestation.refused[id] !== undefined);
  const byPeers = refusers[0]?.live?.node.attestation.refused[id];
  const refusal = byPeers && (
    <Notice tone="bad">{sentence(`refused by ${nodeList(refusers.map(({ id }) => id))}: ${byPeers}`)}</Notice>
  );
  if (!last) {
    return (
      <Card title={`Node ${id}`}>
        {refusal}
        {isSilent ? <Empty>It does not answer.</Empty> : <Loading />}
      </Card>
    );
  }
  const { makeup, refusal: byPolicy } = last.appraisal;
  const { collateral_alarm } = last.node.attestation;
  const reason = makeup?.tcb ? "Its quote is genuine, and meets the policy." : "No hardware vouches for what it runs.";
  return (
    <Card
      title={`Node ${id}`}
      note={!live && `It does not answer. This is stale, from ${clock(lastAt)}.`}
      actions={<Verdict makeup={makeup} refusal={byPeers ?? byPolicy} />}
    >
      {refusal}
      {byPolicy && !byPeers && (
        <Notice tone="bad">{sentence(byPolicy)} It will not be admitted when it next starts.</Notice>
      )}
      {collateral_alarm && <Notice tone="warning">{sentence(collateral_alarm)}</Notice>}
      <Facts
        items={[
          ["Runs in", kindInWords(last.agent.info)],
          ["Node key", <Hex value={key} isWhole />],
          ...platformFacts(makeup),
          ["Verdict", sentence(byPeers ?? byPolicy ?? reason)],
        ]}
      />
      {last.node.mode !== "native" && (
        <Table
          label={`Compartments of node ${id}`}
          rows={Object.entries(makeup?.enclaves ?? {})}
          keyOf={([role]) => role}
          empty="Its evidence cannot be read."
          columns={[
            ["Compartment", ([role]) => role],
            ["Measurement", ([, { measurement }]) => <Hex value={measurement} isWhole />],
            ["Signer", ([, { signer }]) => <Hex value={signer} isWhole />],
            ["Version", ([, { version, is_debug }]) => `${version}${is_debug ? ", debug" : ""}`, "number"],
          ]}
        />
      )}
    </Card>
  );
}
