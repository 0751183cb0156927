import type { ReactElement } from "react";

import { toSentence } from "../../api/errors";
import type { ClusterStatus } from "../../api/types";
import { useCluster } from "../../cluster/cluster";
import { QuorumDialog } from "../../cluster/dialogs";
import { Card, Checkbox, Empty, Field, type FormValues, Notice, Properties, Secret, TextArea } from "../../ui";

const LETS_ENCRYPT = "https://acme-v02.api.letsencrypt.org/directory";

export function Acme(): ReactElement {
  const { admin, status } = useCluster();
  const { acme, acme_account, acme_failure, certificate } = status;
  const submit = async (values: FormValues): Promise<void> => {
    const [email, server_ca, roots] = ["email", "server-ca", "roots"].map((name) => values.text(name) || null);
    const settings = { directory: values.text("directory"), names: values.words("names"), email, server_ca, roots };
    const [force, new_account] = [values.has("force"), values.has("new-account")];
    await admin.change({ "set-acme": { ...settings, force, new_account } });
  };
  const turnOff = (): Promise<unknown> => admin.change({ "set-acme": null });
  const actions = (
    <>
      {acme && (
        <QuorumDialog label="Turn off" title="Turn ACME off" isDangerous onSubmit={turnOff}>
          <p>The current certificate stays, and is no longer renewed. The account is kept.</p>
        </QuorumDialog>
      )}
      <QuorumDialog label="Set up ACME" title="Get certificates by ACME" submitLabel="Save" onSubmit={submit}>
        <p>The authority must reach a node's plain HTTP port at port 80 of each name.</p>
        <Field
          name="names"
          label="Names"
          defaultValue={(acme ?? certificate)?.names.join(", ")}
          placeholder="example.org, www.example.org"
          required
        />
        <Field name="email" type="email" label="Email" defaultValue={acme?.email ?? ""} />
        <Field name="directory" type="url" label="Directory" defaultValue={acme?.directory ?? LETS_ENCRYPT} required />
        <details>
          <summary>For an authority of your own</summary>
          <TextArea
            name="server-ca"
            label="CA certificate of the directory's HTTPS server"
            hint="In PEM."
            defaultValue={acme?.server_ca ?? ""}
          />
          <TextArea
            name="roots"
            label="Root certificates of the issued certificates"
            hint="In PEM."
            defaultValue={acme?.roots ?? ""}
          />
        </details>
        {certificate && (
          <Checkbox name="force">Force it, even if that leaves out a name of the current certificate.</Checkbox>
        )}
        {acme_account && acme_failure && (
          <Checkbox name="new-account">
            Create a new account, because the authority has closed this one. CAA records must then change.
          </Checkbox>
        )}
        <Checkbox required>I agree to the authority's terms of service.</Checkbox>
      </QuorumDialog>
    </>
  );
  return (
    <Card title="ACME" note="Let's Encrypt or another authority issues and renews the certificate." actions={actions}>
      {acme_failure && <Notice tone="bad">{toSentence(`the last attempt failed: ${acme_failure}`)}</Notice>}
      {acme ? (
        <Properties items={{ Names: acme.names.join(", "), Directory: acme.directory }} />
      ) : (
        <Empty>ACME is off.</Empty>
      )}
      {acme_account && <Account account={acme_account} />}
    </Card>
  );
}

function Account({ account }: { account: NonNullable<ClusterStatus["acme_account"]> }): ReactElement {
  const { url, caa_identity, caa_records } = account;
  return (
    <>
      <Properties items={{ Account: url }} />
      {caa_records.length > 0 && (
        <Secret label="CAA records" text={caa_records.join("\n")}>
          Any node's host can get a certificate for these names until DNS has these CAA records, and no others.
          {!caa_identity &&
            " The authority does not publish its CAA domain. Ask for it, and whether it checks accounturi."}
        </Secret>
      )}
    </>
  );
}
