// The policy in force, and changing it with a look at whom that would lock out.

import { type ReactElement, type ReactNode, useState } from "react";

import { sentence } from "../../api/errors";
import type { Policy } from "../../api/types";
import { useCluster } from "../../cluster/cluster";
import { useObstacle } from "../../cluster/obstacles";
import { useSteward } from "../../session/session";
import { Cancel, DialogButton, DialogForm } from "../../ui/dialog";
import { Form, type Values } from "../../ui/form";
import { nodeList } from "../../ui/format";
import { Hex } from "../../ui/hex";
import { Card, Facts } from "../../ui/layout";
import { Badge, Notice } from "../../ui/notice";
import { Table } from "../../ui/table";
import { PolicyFields, policyOf } from "./policy-fields";

interface Preview {
  policy: Policy;
  /** Of the policy that it was made from. */
  serial: number;
  verdicts: { id: number; isKnown: boolean; refusal: string | null }[];
}

export function PolicyCard(): ReactElement {
  const { status, mode } = useCluster();
  const { signers, measurements, version_min, tcb_statuses, advisories } = status.statutes.policy.value;
  const digests = (all: string[], otherwise: string): ReactNode =>
    all.length === 0 ? otherwise : all.map((one, index) => <Hex key={index} value={one} isWhole />);
  return (
    <Card
      title="Policy"
      note={
        mode === "native"
          ? "In native mode there is no enclave to hold it against."
          : "A debug enclave is always refused."
      }
      actions={
        <DialogButton label="Change the policy" title="Change the policy">
          {(close) => <Editor close={close} />}
        </DialogButton>
      }
    >
      <Facts
        items={[
          ["Signers", digests(signers, "Any")],
          ["Measurements", digests(measurements, "Any that a signer has signed")],
          ["Lowest security version", version_min],
          ["TCB statuses", ["UpToDate", ...tcb_statuses].join(", ")],
          ["Advisories", advisories ? advisories.join(", ") || "None" : "Any"],
        ]}
      />
    </Card>
  );
}

function Editor({ close }: { close: () => void }): ReactElement {
  const [steward, { status, members, quorum, isServing }, obstacle] = [
    useSteward(),
    useCluster(),
    useObstacle("nothing"),
  ];
  const [[inForce], [preview, setPreview]] = [useState(status.statutes.policy), useState<Preview | null>(null)];

  const look = async (values: Values): Promise<Preview> => {
    const policy = policyOf(values);
    const verdicts = members.map(async ({ id, last }) => {
      const appraisal = last && (await steward.server.appraise(last.agent.info, policy));
      return { id, isKnown: last !== null, refusal: appraisal?.refusal ?? null };
    });
    return { policy, serial: inForce.serial, verdicts: await Promise.all(verdicts) };
  };
  if (!preview) {
    return (
      <Form submitLabel="Preview" onSubmit={look} onDone={setPreview} beside={<Cancel />}>
        <PolicyFields policy={inForce.value} />
      </Form>
    );
  }

  const { policy, serial, verdicts } = preview;
  const apply = async (): Promise<void> => {
    if (isServing === false) {
      const answering = members.flatMap(({ live }) => live ?? []);
      return steward.proclaim(answering, { "set-policy": { policy, without_quorum: true } });
    }
    await steward.change(({ cluster }) => {
      if (cluster.statutes.policy.serial !== serial) throw new Error("The policy has changed meanwhile. Begin again.");
      return { "set-policy": { policy, without_quorum: false } };
    });
  };
  const out = verdicts.filter(({ refusal }) => refusal).map(({ id }) => id);
  return (
    <DialogForm
      submitLabel="Set the policy"
      isDangerous={out.length > 0}
      obstacle={obstacle}
      onSubmit={apply}
      close={close}
    >
      <Table
        label="Preview"
        rows={verdicts}
        keyOf={({ id }) => id}
        columns={[
          ["Node", ({ id }) => id],
          [
            "Would be",
            ({ isKnown, refusal }) =>
              refusal ? (
                <Badge tone="bad">Locked out</Badge>
              ) : (
                <Badge tone={isKnown ? "good" : "neutral"}>{isKnown ? "Admitted" : "Unknown"}</Badge>
              ),
          ],
          [
            "Because",
            ({ isKnown, refusal }) =>
              refusal ? sentence(refusal) : isKnown ? "It meets the policy." : "It does not answer.",
            "wide",
          ],
        ]}
      />
      {out.length > 0 && (
        <Notice tone="warning">
          This locks out {nodeList(out)} at the next start. A running node goes on until then.
          {members.length - out.length < quorum && " Too few would be left for a quorum."}
        </Notice>
      )}
      {isServing === false && <p>There is no quorum, so it is brought to each node that answers.</p>}
    </DialogForm>
  );
}
