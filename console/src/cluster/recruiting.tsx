// What is shown of a node before it is trusted, in setup and later.

import { useQuery } from "@tanstack/react-query";
import type { ReactElement, ReactNode } from "react";

import { sentence } from "../api/errors";
import type { Addresses, Makeup, NodeInfo, Policy } from "../api/types";
import { useSteward } from "../session/session";
import { FormDialog } from "../ui/dialog";
import { Field, type Values } from "../ui/form";
import { moment } from "../ui/format";
import { Hex } from "../ui/hex";
import { Facts } from "../ui/layout";
import { Loaded } from "../ui/loaded";
import { Badge, Notice } from "../ui/notice";
import { consoleUrl, examine, kindInWords, type Recruit } from "./recruits";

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
  obstacle?: string | null;
  onChange: (addresses: Addresses) => Promise<void> | void;
}

export function AddressesDialog({ addresses, name, obstacle, onChange }: AddressesProps): ReactElement {
  const submit = async (values: Values): Promise<void> => {
    await onChange({ console: consoleUrl(values.text("console")), peer: values.text("peer"), url: values.text("url") });
  };
  const title = `Addresses of ${name}`;
  return (
    <FormDialog label="Addresses" name={title} title={title} submitLabel="Save" obstacle={obstacle} onSubmit={submit}>
      <p>As others reach the node, so outside any NAT. A wrong peer address cuts it off until it is corrected.</p>
      <Field name="console" label="Console" defaultValue={addresses.console} required />
      <Field name="peer" label="Peer" defaultValue={addresses.peer} pattern="\S+:\d+" hint="host:port" required />
      <Field name="url" label="HTTPS endpoint" defaultValue={addresses.url} pattern="https://\S+" required />
    </FormDialog>
  );
}

interface RecruitProps {
  recruit: Recruit;
  model: NodeInfo;
  policy: Policy;
  actions: ReactNode;
}

export function RecruitCard({ recruit, model, policy, actions }: RecruitProps): ReactElement {
  const steward = useSteward();
  const query = useQuery({
    queryKey: ["recruit", recruit, policy],
    queryFn: () => examine(steward, recruit, model, policy),
    refetchInterval: 5000,
    structuralSharing: false,
  });
  return (
    <div className="inset" role="group" aria-label={recruit.addresses.console}>
      <div className="heading">
        <strong>{recruit.addresses.console}</strong>
        <div className="row">{actions}</div>
      </div>
      <Loaded query={query}>
        {({ agent, makeup, refusal }) => (
          <>
            <Facts
              items={[
                ["Node key", <Hex value={agent.key} />],
                ["Runs", `${agent.info.evidence.identity.release.version}, in ${kindInWords(agent.info)}`],
                ...enclaveFacts(makeup),
                ["Verdict", <Verdict makeup={makeup} refusal={refusal} />],
              ]}
            />
            {refusal && <Notice tone="bad">{sentence(refusal)}</Notice>}
          </>
        )}
      </Loaded>
    </div>
  );
}

export function Verdict({ makeup, refusal }: { makeup?: Makeup | null; refusal?: string | null }): ReactElement {
  if (refusal) return <Badge tone="bad">Refused</Badge>;
  return makeup?.tcb ? <Badge tone="good">Attested</Badge> : <Badge tone="warning">Not attested</Badge>;
}

function enclaveFacts(makeup: Makeup | null | undefined): [string, ReactNode][] {
  const enclaves = Object.entries(makeup?.enclaves ?? {});
  return [
    ...enclaves.flatMap(([role, { measurement, signer, version }]): [string, ReactNode][] => [
      [`Measurement, ${role}`, <Hex value={measurement} isWhole />],
      [`Signer, ${role}`, <Hex value={signer} isWhole />],
      [`Security version, ${role}`, version],
    ]),
    ...platformFacts(makeup),
  ];
}

export function platformFacts(makeup: Makeup | null | undefined): [string, ReactNode][] {
  const tcb = makeup?.tcb;
  if (!tcb) return [];
  return [
    ["TCB status", tcb.status],
    ["Advisories", tcb.advisories.join(", ") || "None"],
    ["Collateral expires", moment(tcb.collateral_expires)],
  ];
}
