import type { ReactElement } from "react";

import { refusalKind } from "../../api/errors";
import { variant } from "../../api/variant";
import { useCluster } from "../../cluster/cluster";
import { QuorumDialog } from "../../cluster/dialogs";
import {
  Card,
  Checkbox,
  dateTime,
  download,
  duration,
  Empty,
  Field,
  type FormValues,
  Hex,
  Properties,
  Secret,
} from "../../ui";
import { Acme } from "./acme";

const FILES_BYTES_MAX = 512 * 1024;
const ORIGINS = { imported: "Imported", requested: "Made by the cluster", acme: "Made by the cluster, for ACME" };

export function Certificate(): ReactElement {
  const { certificate } = useCluster().status;
  const expires = (certificate?.not_after ?? 0) * 1000;
  const left = expires - Date.now();
  const actions = (
    <>
      <Request />
      <Import />
    </>
  );
  return (
    <>
      <Card title="Certificate" note="Every node presents this certificate to clients." actions={actions}>
        {certificate ? (
          <Properties
            items={{
              Names: certificate.names.join(", "),
              Issuer: certificate.issuer,
              Expires: `${dateTime(expires)}, ${left > 0 ? `in ${duration(left)}` : "already expired"}`,
              Key: ORIGINS[certificate.origin],
              "SHA-256": <Hex value={certificate.fingerprint} isFull />,
            }}
          />
        ) : (
          <Empty>The cluster has no certificate, so each node presents its own, and browsers show a warning.</Empty>
        )}
      </Card>
      <Acme />
    </>
  );
}

function Import(): ReactElement {
  const { admin, status } = useCluster();
  const submit = async (values: FormValues): Promise<void> => {
    const chosen = [...values.files("certificate"), ...values.files("key")];
    if (chosen.some(({ size }) => size > FILES_BYTES_MAX))
      throw new Error("That file is too large to be a certificate.");
    const { readCertificateFiles } = await import("../../crypto/certificate-files");
    const { certificates, keys } = await readCertificateFiles(chosen, values.exact("password"));
    const [chain_pem, force] = [certificates.join(""), values.has("force")];
    // The files may hold several keys, and the cluster checks which one matches.
    const send = async ([key, ...others]: string[]): Promise<unknown> =>
      admin
        .change({ "import-certificate": { chain_pem, key_pem: key ?? null, force } }, true)
        .catch((error: unknown) => {
          const isMismatch = refusalKind(error) === "invalid" && String(error).includes("does not match the key");
          if (isMismatch && others.length > 0) return send(others);
          throw error;
        });
    await send(keys);
  };
  return (
    <QuorumDialog label="Import" title="Import a certificate" onSubmit={submit}>
      <p>
        Every node serves it within a second, replacing the current one.{status.acme && " This turns ACME off."} The key
        is encrypted here for a node's trusted part.
      </p>
      <Field
        name="certificate"
        type="file"
        multiple
        label="Certificate"
        hint="PEM, DER or PKCS #12, with its issuers."
        required
      />
      <Field
        name="key"
        type="file"
        label="Private key"
        hint="Not needed if it is in the certificate file, or if the cluster generated it for a request."
      />
      <Field name="password" type="password" label="Password" hint="Needed if a file is encrypted." />
      <Checkbox name="force">Force it, even if browsers cannot use it or it lacks a name of the current one.</Checkbox>
    </QuorumDialog>
  );
}

function Request(): ReactElement {
  const { admin } = useCluster();
  const submit = async (values: FormValues): Promise<ReactElement> => {
    const { outcome } = await admin.change({ "request-certificate": { names: values.words("names") } });
    const { pem } = variant(outcome, "certificate-request");
    download("troika.csr", pem);
    return (
      <Secret label="Certificate request" text={pem}>
        It has been downloaded too. Have your authority sign it, and import the certificate without a key.
      </Secret>
    );
  };
  return (
    <QuorumDialog label="Make a request" title="Make a certificate request" submitLabel="Create" onSubmit={submit}>
      <p>The cluster generates a private key that never leaves it. This replaces the key of any earlier request.</p>
      <Field name="names" label="Names" placeholder="example.org, www.example.org" required />
    </QuorumDialog>
  );
}
