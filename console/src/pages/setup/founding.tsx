// Adding and approving nodes, until they are a cluster.

import { useQuery } from "@tanstack/react-query";
import type { ReactElement } from "react";

import { OPEN_POLICY } from "../../api/server";
import type { Steward } from "../../api/steward";
import { type Draft, type NodeInfo, type Policy, variant } from "../../api/types";
import { type Protocol, sizeObstacle } from "../../cluster/protocol";
import { AddressesDialog, ClaimFields, RecruitCard } from "../../cluster/recruiting";
import { claim, directoryOf, enlist, examine, isolationOf, type Recruit } from "../../cluster/recruits";
import { SETTLE_MS, until } from "../../cluster/until";
import { sha256, toHex, utf8 } from "../../crypto/bytes";
import { useSteward } from "../../session/session";
import { Button } from "../../ui/button";
import { FormDialog } from "../../ui/dialog";
import { Check, Choice, Field, Form, type Submit, type Values } from "../../ui/form";
import { Card } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { PolicyFields, policyOf } from "../attestation/policy-fields";
import type { StepProps } from "./setup";

const OUTLASTS: Record<Protocol, string> = {
  hybster: "Three nodes outlast one failure, five outlast two, and seven outlast three.",
  splitbft: "Four nodes outlast one failure, and seven outlast two.",
};
const PROTOCOLS =
  "Hybster is faster and needs only three nodes, but it trusts that no enclave is ever exploited. " +
  "SplitBFT needs four, and stays correct when the enclaves that order and execute are exploited, " +
  "each kind on fewer than a third of the nodes.";
/** Heartbeats follow the leader's timeout, so this also leaves a slow machine time for its work. */
const PATIENT: Draft["settings"] = {
  pillars: 1,
  checkpoint_interval: 64,
  window: 256,
  batching: true,
  leader_timeout_ms: 16_000,
  request_timeout_ms: 30_000,
};

/** It follows from the key and the founding node, so a reload cannot lose it. */
export function firstOwnerToken({ signer }: Steward, founder: string): Promise<string> {
  return signer.deriveSecret(`owner-token:${founder}`);
}

export function NodesStep({ home, progress }: StepProps): ReactElement {
  const steward = useSteward();
  const usual = useQuery({ queryKey: ["first-policy"], queryFn: () => policyFor(steward, home), staleTime: Infinity });
  return <Loaded query={usual}>{(policy) => <Founding home={home} progress={progress} usual={policy} />}</Loaded>;
}

/** Whatever is signed as this node's enclaves are, from their version on. */
async function policyFor(steward: Steward, home: NodeInfo): Promise<Policy> {
  const enclaves = Object.values((await steward.server.appraise(home, OPEN_POLICY)).makeup?.enclaves ?? {});
  if (enclaves.length === 0) return OPEN_POLICY;
  const signers = [...new Set(enclaves.map(({ signer }) => signer))];
  return { ...OPEN_POLICY, signers, version_min: Math.min(...enclaves.map(({ version }) => version)) };
}

function Founding({ home, progress, usual }: StepProps & { usual: Policy }): ReactElement {
  const steward = useSteward();
  const { recruits, protocol, lineage, update } = progress;
  const policy = progress.policy ?? usual;
  const replace = (key: string, ...others: Recruit[]): void => {
    update({ recruits: recruits.flatMap((one) => (one.key === key ? others : [one])) });
  };
  const add = async (values: Values): Promise<void> => {
    const recruit = await claim(steward, values.text("address"), values.text("code"));
    if (recruits.some(({ key }) => key === recruit.key)) throw new Error("That node is on the list already.");
    update({ recruits: [...recruits, recruit] });
  };
  const form: Submit<void> = async (values, tell) => {
    tell("The first node draws the secret, and each gets a copy that only it can open…");
    const founded = lineage ?? (await found(steward, recruits, home, { policy, protocol }, values));
    update({ lineage: founded });
    await enlist(steward, recruits, founded, {});
    tell("The nodes connect to each other. If this lasts, check that they can reach their peer addresses…");
    await until(() => steward.look(null, true), SETTLE_MS, "The nodes have joined, but reach no quorum.");
    update({ step: "administrators" });
  };

  const isOpen = lineage === null;
  const setPolicy = (values: Values): void => update({ policy: policyOf(values) });
  return (
    <>
      <Card
        title="Add and approve nodes"
        note={OUTLASTS[protocol]}
        actions={
          isOpen && (
            <>
              {home.evidence.identity.mode !== "native" && (
                <FormDialog label="Policy" title="Attestation policy" submitLabel="Save" onSubmit={setPolicy}>
                  <PolicyFields policy={policy} />
                </FormDialog>
              )}
              <FormDialog label="Add a node" title="Add a node" submitLabel="Claim" onSubmit={add}>
                <p>Start a blank node, and enter its address and the claim code that it shows.</p>
                <ClaimFields />
              </FormDialog>
            </>
          )
        }
      >
        {recruits.map((recruit, place) => {
          const { key, addresses } = recruit;
          const actions = isOpen && (
            <>
              <AddressesDialog
                name={`node ${place}`}
                addresses={addresses}
                onChange={(changed) => replace(key, { key, addresses: changed })}
              />
              {place > 0 && (
                <Button name={`Leave out node ${place}`} onClick={() => replace(key)}>
                  Leave out
                </Button>
              )}
            </>
          );
          return <RecruitCard key={key} recruit={recruit} model={home} policy={policy} actions={actions} />;
        })}
      </Card>
      <Card title="Form the cluster">
        <Form
          key={recruits.map(({ key }) => key).join()}
          submitLabel={isOpen ? "Form the cluster" : "Go on forming it"}
          obstacle={sizeObstacle(protocol, recruits.length)}
          beside={home.standing === "member" && <Button onClick={() => update({ step: null })}>Leave setup</Button>}
          onSubmit={form}
        >
          {isOpen && (
            <>
              <Field name="name" label="Your name" hint="For the audit log." maxLength={64} required />
              <Choice
                name="protocol"
                label="Protocol"
                hint={PROTOCOLS}
                options={[
                  ["hybster", "Hybster"],
                  ["splitbft", isolationOf(home) === "split" ? "SplitBFT" : "SplitBFT in one program: plain PBFT"],
                ]}
                defaultValue={protocol}
                onChange={(chosen) => update({ protocol: chosen as Protocol })}
              />
              <Choice
                name="pace"
                label="Timeouts"
                hint="Neither they nor the protocol can be changed later."
                options={[
                  ["usual", "Usual: a silent leader is replaced within a second"],
                  ["patient", "Patient, for emulated machines: after 16 seconds"],
                ]}
              />
              <Check required>I trust these nodes with the cluster's secrets.</Check>
            </>
          )}
        </Form>
      </Card>
    </>
  );
}

async function found(
  steward: Steward,
  recruits: Recruit[],
  home: NodeInfo,
  { policy, protocol }: { policy: Policy; protocol: Protocol },
  values: Values,
): Promise<string> {
  const examined = await Promise.all(recruits.map((recruit) => examine(steward, recruit, home, policy)));
  for (const [place, { refusal }] of examined.entries()) {
    if (refusal) throw new Error(`node ${place} is refused: ${refusal}`);
  }
  const founder = examined[0]?.agent;
  if (!founder) throw new Error("There are no nodes.");
  // The node fills in the usual settings.
  const draft: Partial<Draft> = {
    ...(values.text("pace") === "patient" && { settings: PATIENT }),
    administrator_name: values.text("name"),
    mode: home.evidence.identity.mode,
    protocol,
    isolation: isolationOf(home),
    policy,
    members: examined.map(({ agent }) => agent.info.evidence),
    addresses: directoryOf(recruits),
    owner_token: toHex(await sha256(utf8(await firstOwnerToken(steward, founder.key)))),
  };
  return variant(await founder.ask(steward.signer, { found: draft as Draft }), "founded");
}
