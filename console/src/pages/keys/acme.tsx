import type { ReactElement } from "react";
import { sentence } from "../../api/errors";
import { useCluster } from "../../cluster/cluster";
import { useObstacle } from "../../cluster/obstacles";
import { useSteward } from "../../session/session";
import { FormDialog } from "../../ui/dialog";
import { Check, Field, Lines, type Values } from "../../ui/form";
import { Card, Facts } from "../../ui/layout";
import { Empty, Notice } from "../../ui/notice";

const LETS_ENCRYPT = "https://acme-v02.api.letsencrypt.org/directory";

export function Acme(): ReactElement {
  const [steward, { acme, acme_failure }, obstacle] = [useSteward(), useCluster().status, useObstacle("quorum")];
  const submit = async (values: Values): Promise<void> => {
    const [email, server_ca, roots] = ["email", "server-ca", "roots"].map((name) => values.text(name) || null);
    await steward.change({
      "set-acme": { directory: values.text("directory"), names: values.words("names"), email, server_ca, roots },
    });
  };
  const actions = (
    <>
      {acme && (
        <FormDialog
          label="Turn off"
          title="Turn ACME off"
          submitLabel="Turn off"
          isDangerous
          obstacle={obstacle}
          onSubmit={() => steward.change({ "set-acme": null })}
        >
          <p>The present certificate stays, and is no longer renewed.</p>
        </FormDialog>
      )}
      <FormDialog
        label="Set up ACME"
        title="Get certificates by ACME"
        submitLabel="Save"
        obstacle={obstacle}
        onSubmit={submit}
      >
        <p>The authority must reach a node's plain HTTP port at port 80 of each name.</p>
        <Field
          name="names"
          label="Names"
          defaultValue={acme?.names.join(", ")}
          placeholder="example.org, www.example.org"
          required
        />
        <Field name="email" type="email" label="Email" defaultValue={acme?.email ?? ""} />
        <Field name="directory" type="url" label="Directory" defaultValue={acme?.directory ?? LETS_ENCRYPT} required />
        <details>
          <summary>For an authority of your own</summary>
          <Lines
            name="server-ca"
            label="Authority of the directory's HTTPS"
            hint="In PEM."
            defaultValue={acme?.server_ca ?? ""}
          />
          <Lines name="roots" label="Roots of its certificates" hint="In PEM." defaultValue={acme?.roots ?? ""} />
        </details>
        <Check required>I agree to the authority's terms of service.</Check>
      </FormDialog>
    </>
  );
  return (
    <Card title="ACME" note="Let's Encrypt or another authority issues and renews the certificate." actions={actions}>
      {acme_failure && <Notice tone="bad">{sentence(`the last attempt failed: ${acme_failure}`)}</Notice>}
      {acme ? (
        <Facts
          items={[
            ["Names", acme.names.join(", ")],
            ["Directory", acme.directory],
          ]}
        />
      ) : (
        <Empty>It is off.</Empty>
      )}
    </Card>
  );
}
