// The form fields, the result and the table cell for a token whose clients sign in with a certificate.

import { type ReactElement, type ReactNode, useState } from "react";

import type { CertificateSource, SiteOutcome, TokenSummary } from "../../api/types";
import { variant } from "../../api/variant";
import { Button, dateTime, download, Field, type FormValues, NumberField, Select, TextArea } from "../../ui";

const SIGN_INS = { token: "The token", issue: "A certificate from the cluster", trust: "Certificates from your CA" };

export function SignInFields(): ReactElement {
  const [signIn, setSignIn] = useState("token");
  return (
    <>
      <Select name="sign-in" label="Clients sign in with" options={SIGN_INS} onChange={setSignIn} />
      {signIn === "trust" && <Field name="subject" label="Subject" hint="The certificates' common name." required />}
      {signIn !== "token" && <SourceField isIssued={signIn === "issue"} />}
    </>
  );
}

export function SourceField({ isIssued }: { isIssued: boolean }): ReactElement {
  if (isIssued) return <NumberField name="days" label="Valid for, in days" defaultValue={365} min={1} max={3650} />;
  return <TextArea name="ca" label="CA" hint="In PEM, the certificate of each CA that may sign for this subject." />;
}

/** Without a subject, the cluster issues the certificate. */
export function sourceOf(values: FormValues, subject: string | null | undefined): CertificateSource {
  if (subject == null) return { issue: { days: Number(values.text("days")) } };
  // A key that was pasted along is not sent.
  const ca = values.text("ca").match(/-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g) ?? [];
  return { trust: { subject, ca: ca.join("\n").replace(/^\s+/gm, "") } };
}

export function certificateResult(outcome: SiteOutcome): ReactElement {
  if (outcome === "done") return <p>Certificates for that subject from that CA are accepted on etcd&apos;s port.</p>;
  const { certificate, key } = variant(outcome, "certificate");
  return (
    <div className="form">
      <p>Save both files. They are offered only now, and work on etcd&apos;s port.</p>
      <Button onClick={() => download("client.pem", certificate)}>Download client.pem</Button>
      <Button onClick={() => download("client-key.pem", key)}>Download client-key.pem</Button>
    </div>
  );
}

export function signInOf({ certificate }: TokenSummary): ReactNode {
  if (certificate == null) return "Token";
  const until = dateTime(certificate.not_after * 1000);
  if (certificate.subject == null) return `Certificate, until ${until}`;
  return (
    <>
      Certificates for <code>{certificate.subject}</code>, until {until}
    </>
  );
}
