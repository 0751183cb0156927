// The setup step that claims and approves nodes, and bootstraps a cluster from them.

import { useQuery } from "@tanstack/react-query";
import type { ReactElement } from "react";

import type { AdminClient } from "../../api/admin-client";
import { OPEN_POLICY } from "../../api/server";
import type { ClusterSpec, NodeInfo, Policy } from "../../api/types";
import { variant } from "../../api/variant";
import { addressesByKey, appraiseJoiningNode, claim, isolationOf, joinAll, type JoiningNode } from "../../cluster/join";
import { AddressesDialog, ClaimFields, JoiningNodeCard } from "../../cluster/joining-node";
import { type Protocol, validateClusterSize } from "../../cluster/protocol";
import { pollUntil, STARTUP_TIMEOUT_MS } from "../../cluster/retry";
import { sha256, toHex, utf8 } from "../../crypto/bytes";
import { useAdminClient } from "../../session/session";
import {
  Button,
  Card,
  Checkbox,
  Field,
  Form,
  FormDialog,
  type FormValues,
  Loaded,
  Select,
  type Submit,
} from "../../ui";
import { PolicyFields, policyOf } from "../attestation/policy-fields";
import type { StepProps } from "./progress";

const FAULT_TOLERANCE: Record<Protocol, string> = {
  hybster: "Three nodes tolerate one failure, five tolerate two, and seven tolerate three.",
  splitbft: "Four nodes tolerate one failure, and seven tolerate two.",
};
const PROTOCOLS =
  "Hybster is faster and needs only three nodes, but it assumes that no enclave is ever exploited. " +
  "SplitBFT needs four, and stays correct when the enclaves that order and execute are exploited, " +
  "each kind on fewer than a third of the nodes.";
const TIMEOUTS = {
  default: "Default: an unresponsive leader is replaced within a second",
  long: "Long, for emulated machines: after 16 seconds",
};
/** For emulated machines. The heartbeat interval grows with the leader timeout, which also reduces their load. */
const LONG_TIMEOUTS: ClusterSpec["settings"] = {
  pillars: 1,
  checkpoint_interval: 64,
  window: 256,
  batching: true,
  leader_timeout_ms: 16_000,
  request_timeout_ms: 30_000,
};

/** Derived from the administrator's key and the first node's key, so a page reload cannot lose it. */
export function firstOwnerToken({ signer }: AdminClient, firstNode: string): Promise<string> {
  return signer.deriveSecret(`owner-token:${firstNode}`);
}

export function NodesStep(props: StepProps): ReactElement {
  const admin = useAdminClient();
  const queryFn = (): Promise<Policy> => policyFor(admin, props.originNode);
  const query = useQuery({ queryKey: ["first-policy"], queryFn, staleTime: Infinity });
  return <Loaded query={query}>{(policy) => <BootstrapForm {...props} defaultPolicy={policy} />}</Loaded>;
}

/** The default policy: enclaves with the same signers as this node's, and at least their security version. */
async function policyFor(admin: AdminClient, originNode: NodeInfo): Promise<Policy> {
  const enclaves = Object.values((await admin.server.appraise(originNode, OPEN_POLICY)).claims?.enclaves ?? {});
  if (enclaves.length === 0) return OPEN_POLICY;
  const signers = [...new Set(enclaves.map(({ signer }) => signer))];
  return { ...OPEN_POLICY, signers, version_min: Math.min(...enclaves.map(({ version }) => version)) };
}

function BootstrapForm({ originNode, progress, defaultPolicy }: StepProps & { defaultPolicy: Policy }): ReactElement {
  const admin = useAdminClient();
  const { joining_nodes: nodes, protocol, config_history: configHistory, update } = progress;
  const policy = progress.policy ?? defaultPolicy;
  const replace = (key: string, ...others: JoiningNode[]): void => {
    update({ joining_nodes: nodes.flatMap((one) => (one.key === key ? others : [one])) });
  };
  const add = async (values: FormValues): Promise<void> => {
    const node = await claim(admin, values.text("address"), values.text("code"));
    if (nodes.some(({ key }) => key === node.key)) throw new Error("That node is on the list already.");
    update({ joining_nodes: [...nodes, node] });
  };
  const form: Submit<void> = async (values, onProgress) => {
    onProgress("The first node generates the cluster secret, and encrypts a copy for each node…");
    const genesis = configHistory ?? (await bootstrap(admin, nodes, originNode, { policy, protocol }, values));
    update({ config_history: genesis });
    await joinAll(admin, nodes, genesis, {});
    onProgress("The nodes connect to each other. If this takes long, check that they can reach their peer addresses…");
    const failure = "The nodes have joined, but cannot reach a quorum.";
    await pollUntil(() => admin.getStatus(null, true), STARTUP_TIMEOUT_MS, failure);
    update({ step: "administrators" });
  };

  const splitBft = isolationOf(originNode) === "split" ? "SplitBFT" : "SplitBFT in one program: plain PBFT";
  const isOpen = configHistory === null;
  const setPolicy = (values: FormValues): void => update({ policy: policyOf(values) });
  const listActions = isOpen && (
    <>
      {originNode.evidence.identity.mode !== "native" && (
        <FormDialog label="Policy" title="Attestation policy" submitLabel="Save" onSubmit={setPolicy}>
          <PolicyFields policy={policy} />
        </FormDialog>
      )}
      <FormDialog label="Add a node" submitLabel="Claim" onSubmit={add}>
        <p>Start a blank node, and enter its address and the claim code that it shows.</p>
        <ClaimFields />
      </FormDialog>
    </>
  );
  return (
    <>
      <Card title="Add and approve nodes" note={FAULT_TOLERANCE[protocol]} actions={listActions}>
        {nodes.map((node, index) => {
          const { key, addresses } = node;
          const actions = isOpen && (
            <>
              <AddressesDialog
                name={`node ${index}`}
                addresses={addresses}
                onChange={(changed) => replace(key, { key, addresses: changed })}
              />
              {index > 0 && (
                <Button name={`Leave out node ${index}`} onClick={() => replace(key)}>
                  Leave out
                </Button>
              )}
            </>
          );
          return <JoiningNodeCard key={key} node={node} reference={originNode} policy={policy} actions={actions} />;
        })}
      </Card>
      <Card title="Form the cluster">
        <Form
          key={nodes.map(({ key }) => key).join()}
          submitLabel={isOpen ? "Form the cluster" : "Continue forming the cluster"}
          disabledReason={validateClusterSize(protocol, nodes.length)}
          secondaryActions={
            originNode.membership === "member" && <Button onClick={() => update({ step: null })}>Leave setup</Button>
          }
          onSubmit={form}
        >
          {isOpen && (
            <>
              <Field name="name" label="Your name" hint="For the audit log." maxLength={64} required />
              <Select
                name="protocol"
                label="Protocol"
                hint={PROTOCOLS}
                options={{ hybster: "Hybster", splitbft: splitBft }}
                defaultValue={protocol}
                onChange={(chosen) => update({ protocol: chosen as Protocol })}
              />
              <Select
                name="timeouts"
                label="Timeouts"
                hint="The timeouts and the protocol cannot be changed later."
                options={TIMEOUTS}
              />
              <Checkbox required>I trust these nodes with the cluster's secrets.</Checkbox>
            </>
          )}
        </Form>
      </Card>
    </>
  );
}

async function bootstrap(
  admin: AdminClient,
  nodes: JoiningNode[],
  originNode: NodeInfo,
  { policy, protocol }: { policy: Policy; protocol: Protocol },
  values: FormValues,
): Promise<string> {
  const appraised = await Promise.all(nodes.map((node) => appraiseJoiningNode(admin, node, originNode, policy)));
  for (const [index, { refusal }] of appraised.entries()) {
    if (refusal) throw new Error(`node ${index} is refused: ${refusal}`);
  }
  const firstNode = appraised[0]?.agent;
  if (!firstNode) throw new Error("There are no nodes.");
  // The node uses default settings if none are given.
  const spec: Partial<ClusterSpec> = {
    ...(values.text("timeouts") === "long" && { settings: LONG_TIMEOUTS }),
    administrator_name: values.text("name"),
    mode: originNode.evidence.identity.mode,
    protocol,
    isolation: isolationOf(originNode),
    policy,
    members: appraised.map(({ agent }) => agent.info.evidence),
    addresses: addressesByKey(nodes),
    owner_token: toHex(await sha256(utf8(await firstOwnerToken(admin, firstNode.key)))),
  };
  return variant(await firstNode.signAndSend(admin.signer, { bootstrap: spec as ClusterSpec }), "bootstrapped");
}
