// The setup steps after bootstrap. Their settings can also be changed later, under Keys.

import type { ReactElement } from "react";

import { useCluster } from "../../cluster/cluster";
import { Button, Card, Checkbox, download, ExternalLink, Form } from "../../ui";
import { Administrators } from "../keys/administrators";
import { Certificate } from "../keys/certificate";
import { SharesForm } from "../keys/shares";
import { deploy } from "../site/deploy";
import { firstOwnerToken } from "./bootstrap";
import type { StepProps } from "./progress";
import welcome from "./welcome.html?raw";

export function AdministratorsStep({ progress }: StepProps): ReactElement {
  return (
    <>
      <Administrators />
      <Card>
        <Form submitLabel="Confirm" onSubmit={() => progress.update({ step: "recovery" })}>
          <Checkbox required>These are all the keys that should be able to manage the cluster.</Checkbox>
        </Form>
      </Card>
    </>
  );
}

export function RecoveryStep({ progress }: StepProps): ReactElement {
  return (
    <Card title="Save the recovery shares">
      <SharesForm onDone={() => progress.update({ step: "certificate" })} />
    </Card>
  );
}

export function CertificateStep({ progress }: StepProps): ReactElement {
  const { admin, status } = useCluster();
  const finish = async (): Promise<void> => {
    const { entries } = await admin.readSite({ list: { host: "", path: "/" } }, "listing");
    if (entries.length === 0) {
      const pages = [{ path: "/index.html", file: new Blob([welcome]) }];
      await deploy(admin, "", { pages, rules: null, hidden: 0 });
    }
    progress.update({ step: "done" });
  };
  return (
    <>
      <Certificate />
      <Card>
        <Form
          submitLabel={status.certificate || status.acme ? "Finish" : "Finish with self-signed certificates"}
          onSubmit={finish}
        >
          <p>This publishes a first page. The certificate can be changed at any time, under Keys.</p>
        </Form>
      </Card>
    </>
  );
}

export function DoneStep({ originNode, progress }: StepProps): ReactElement {
  const { admin, status, members } = useCluster();
  const saveFile = async (): Promise<void> => {
    const token = await firstOwnerToken(admin, originNode.evidence.identity.node_key);
    const nodes = members.map(({ id, key, addresses }) => ({ id, key, ...addresses }));
    download("cluster.json", JSON.stringify({ format: 1, id: status.id, term: status.term, token, nodes }, null, 2));
  };
  return (
    <Card title="The cluster is serving">
      <div className="form">
        <p>Every node serves the same site:</p>
        <ul>
          {members.map(({ id, addresses }) => (
            <li key={id}>
              <ExternalLink url={addresses.url} />
            </li>
          ))}
        </ul>
        <p>
          The <code>troika</code> command needs <code>cluster.json</code>. This file contains the owner's token, which
          has full access to the sites, so keep it secret. You can download it only on this page.
        </p>
        <div className="row">
          <Button look="primary" onClick={() => progress.update({ step: null })}>
            Open the console
          </Button>
          <Button onClick={() => void saveFile()}>Download cluster.json</Button>
        </div>
      </div>
    </Card>
  );
}
