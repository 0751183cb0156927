// Shows and edits the attestation policy, with a preview of the nodes that a change would lock out.

import { type ReactElement, type ReactNode, useState } from "react";

import { toSentence } from "../../api/errors";
import type { Policy } from "../../api/types";
import { useCluster, useDisabledReason } from "../../cluster/cluster";
import {
  Badge,
  Card,
  DialogButton,
  Form,
  type FormValues,
  Hex,
  nodeList,
  Notice,
  Properties,
  Table,
  type Tone,
} from "../../ui";
import { PolicyFields, policyOf } from "./policy-fields";

interface Preview {
  policy: Policy;
  /** The serial of the policy that was edited. */
  serial: number;
  verdicts: Verdict[];
}

interface Verdict {
  id: number;
  tone: Tone;
  outcome: string;
  reason: string;
}

export function PolicyCard(): ReactElement {
  const { status, mode } = useCluster();
  const { signers, measurements, version_min, tcb_statuses, advisories } = status.access_config.policy.value;
  const digests = (all: string[], otherwise: string): ReactNode =>
    all.length === 0 ? otherwise : all.map((one, index) => <Hex key={index} value={one} isFull />);
  const note =
    mode === "native"
      ? "The policy has no effect in native mode, which has no enclaves."
      : "A debug enclave is always refused.";
  const actions = (
    <DialogButton label="Change the policy">
      <Editor />
    </DialogButton>
  );
  return (
    <Card title="Policy" note={note} actions={actions}>
      <Properties
        items={{
          Signers: digests(signers, "Any"),
          Measurements: digests(measurements, "Any that a signer has signed"),
          "Lowest security version": version_min,
          "TCB statuses": ["UpToDate", ...tcb_statuses].join(", "),
          Advisories: advisories ? advisories.join(", ") || "None" : "Any",
        }}
      />
    </Card>
  );
}

function Editor(): ReactElement {
  const { admin, status, members, quorum, isServing } = useCluster();
  const disabledReason = useDisabledReason("nothing");
  const [[current], [preview, setPreview]] = [useState(status.access_config.policy), useState<Preview | null>(null)];

  const createPreview = async (values: FormValues): Promise<Preview> => {
    const policy = policyOf(values);
    const verdicts = members.map(async ({ id, last }): Promise<Verdict> => {
      if (!last) return { id, tone: "neutral", outcome: "Unknown", reason: "It does not answer." };
      const { refusal } = await admin.server.appraise(last.agent.info, policy);
      if (refusal) return { id, tone: "bad", outcome: "Locked out", reason: toSentence(refusal) };
      return { id, tone: "good", outcome: "Admitted", reason: "It meets the policy." };
    });
    return { policy, serial: current.serial, verdicts: await Promise.all(verdicts) };
  };
  if (!preview) {
    return (
      <Form key="edit" submitLabel="Preview" onSubmit={createPreview} onDone={setPreview}>
        <PolicyFields policy={current.value} />
      </Form>
    );
  }

  const { policy, serial, verdicts } = preview;
  const apply = async (): Promise<void> => {
    if (isServing === false) {
      const answering = members.flatMap(({ live }) => live ?? []);
      return admin.broadcast(answering, { "set-policy": { policy, without_quorum: true } });
    }
    await admin.change(({ cluster }) => {
      if (cluster.access_config.policy.serial !== serial)
        throw new Error("Someone else has changed the policy. Start again.");
      return { "set-policy": { policy, without_quorum: false } };
    });
  };
  const out = verdicts.filter(({ tone }) => tone === "bad").map(({ id }) => id);
  return (
    <Form submitLabel="Set the policy" isDangerous={out.length > 0} disabledReason={disabledReason} onSubmit={apply}>
      <Table
        label="Preview"
        rows={verdicts}
        columns={[
          ["Node", ({ id }) => id],
          ["Would be", ({ tone, outcome }) => <Badge tone={tone}>{outcome}</Badge>],
          ["Because", ({ reason }) => reason, "wide"],
        ]}
      />
      {out.length > 0 && (
        <Notice tone="warning">
          This locks out {nodeList(out)} at the next start. A running node keeps running until then.
          {members.length - out.length < quorum && " Too few would be left for a quorum."}
        </Notice>
      )}
      {isServing === false && <p>There is no quorum, so the policy is sent directly to each node that answers.</p>}
    </Form>
  );
}
