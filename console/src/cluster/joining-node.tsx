// Forms and evidence for a joining node, used in setup and when nodes are added later.

import { useQuery } from "@tanstack/react-query";
import type { ReactElement, ReactNode } from "react";

import { toSentence } from "../api/errors";
import type { Addresses, AttestationClaims, NodeInfo, Policy } from "../api/types";
import { useAdminClient } from "../session/session";
import {
  Badge,
  dateTime,
  Field,
  FormDialog,
  type FormValues,
  Hex,
  type Items,
  Loaded,
  Notice,
  Properties,
} from "../ui";
import { appraiseJoiningNode, consoleUrl, describeMode, type JoiningNode } from "./join";

export function ClaimFields({ suffix = "" }: { suffix?: string }): ReactElement {
  return (
    <div className="pair">
      <Field name={`address${suffix}`} label={`Console address${suffix}`} placeholder="10.0.0.2" required />
      <Field name={`code${suffix}`} label={`Claim code${suffix}`} placeholder="XXXX-XXXX-XXXX-XXXX" required />
    </div>
  );
}

interface AddressesProps {
  addresses: Addresses;
  name: string;
  disabledReason?: string | null;
  onChange: (addresses: Addresses) => Promise<void> | void;
}

export function AddressesDialog({ addresses, name, disabledReason, onChange }: AddressesProps): ReactElement {
  const submit = async (values: FormValues): Promise<void> => {
    await onChange({ console: consoleUrl(values.text("console")), peer: values.text("peer"), url: values.text("url") });
  };
  const title = `Addresses of ${name}`;
  return (
    <FormDialog label="Addresses" name={title} submitLabel="Save" disabledReason={disabledReason} onSubmit={submit}>
      <p>
        Enter the addresses at which others reach the node, outside any NAT. A wrong peer address disconnects the node
        until it is corrected.
      </p>
      <Field name="console" label="Console" defaultValue={addresses.console} required />
      <Field name="peer" label="Peer" defaultValue={addresses.peer} pattern="\S+:\d+" hint="host:port" required />
      <Field name="url" label="HTTPS endpoint" defaultValue={addresses.url} pattern="https://\S+" required />
    </FormDialog>
  );
}

interface JoiningNodeProps {
  node: JoiningNode;
  reference: NodeInfo;
  policy: Policy;
  actions: ReactNode;
}

export function JoiningNodeCard({ node, reference, policy, actions }: JoiningNodeProps): ReactElement {
  const admin = useAdminClient();
  const query = useQuery({
    queryKey: ["joining-node", node, policy],
    queryFn: () => appraiseJoiningNode(admin, node, reference, policy),
    refetchInterval: 5000,
    structuralSharing: false,
  });
  return (
    <div className="inset" role="group" aria-label={node.addresses.console}>
      <div className="heading">
        <strong>{node.addresses.console}</strong>
        <div className="row">{actions}</div>
      </div>
      <Loaded query={query}>
        {({ agent, claims, refusal }) => (
          <>
            <Properties
              items={{
                "Node key": <Hex value={agent.key} />,
                Runs: `${agent.info.evidence.identity.release.version}, in ${describeMode(agent.info)}`,
                ...enclaveProperties(claims),
                Verdict: <Verdict claims={claims} refusal={refusal} />,
              }}
            />
            {refusal && <Notice tone="bad">{toSentence(refusal)}</Notice>}
          </>
        )}
      </Loaded>
    </div>
  );
}

interface VerdictProps {
  claims?: AttestationClaims | null;
  refusal?: string | null;
}

export function Verdict({ claims, refusal }: VerdictProps): ReactElement {
  if (refusal) return <Badge tone="bad">Refused</Badge>;
  return claims?.tcb ? <Badge tone="good">Attested</Badge> : <Badge tone="warning">Not attested</Badge>;
}

function enclaveProperties(claims: AttestationClaims | null | undefined): Items {
  const items: Items = {};
  for (const [role, { measurement, signer, version }] of Object.entries(claims?.enclaves ?? {})) {
    items[`Measurement, ${role}`] = <Hex value={measurement} isFull />;
    items[`Signer, ${role}`] = <Hex value={signer} isFull />;
    items[`Security version, ${role}`] = version;
  }
  return { ...items, ...platformProperties(claims) };
}

export function platformProperties(claims: AttestationClaims | null | undefined): Items {
  if (!claims?.tcb) return {};
  const { status, advisories, collateral_expires: expires } = claims.tcb;
  return { "TCB status": status, Advisories: advisories.join(", ") || "None", "Collateral expires": dateTime(expires) };
}
