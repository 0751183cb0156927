import type { ReactElement } from "react";

import type { TokenSummary } from "../../api/types";
import { variant } from "../../api/variant";
import { useCluster } from "../../cluster/cluster";
import { ConfirmDialog, QuorumDialog } from "../../cluster/dialogs";
import { useSiteQuery } from "../../cluster/queries";
import { Field, type FormValues, Secret, TableCard } from "../../ui";
import { certificateResult, SignInFields, signInOf, SourceField, sourceOf } from "./token-certificates";
import { appOf, keysOf, pagesOf, rightsOf, ScopeFields } from "./token-scopes";

export function Tokens(): ReactElement {
  const { admin } = useCluster();
  const tokens = useSiteQuery("list-tokens", "tokens", { refetchInterval: 10_000 });
  const create = async (values: FormValues): Promise<ReactElement> => {
    const [rights, signIn] = [rightsOf(values), values.text("sign-in")];
    if (signIn !== "token") {
      const source = sourceOf(values, signIn === "trust" ? values.text("subject") : null);
      return certificateResult(await admin.changeSite({ "create-certificate": { rights, source } }, true));
    }
    return (
      <Secret label="Token" text={variant(await admin.changeSite({ "create-token": rights }, true), "token")}>
        It is shown only now. Send it as a bearer token, or as the password with any name.
      </Secret>
    );
  };
  const revoke = (name: string): ReactElement => (
    <ConfirmDialog label="Revoke" target={name} onConfirm={() => admin.changeSite({ "revoke-token": name })}>
      <p>Every request with this token is refused from now on. That cannot be undone.</p>
    </ConfirmDialog>
  );
  const renew = (name: string, subject: string | null | undefined): ReactElement => (
    <QuorumDialog
      label="Renew"
      name={`Renew ${name}`}
      submitLabel="Renew"
      onSubmit={async (values) =>
        certificateResult(
          await admin.changeSite({ "renew-certificate": { name, source: sourceOf(values, subject) } }, true),
        )
      }
    >
      <p>
        {subject == null
          ? "Earlier certificates stay valid until they expire, or the token is revoked."
          : "These CAs replace the current ones."}
      </p>
      <SourceField isIssued={subject == null} />
    </QuorumDialog>
  );
  const actionsOf = ({ name, certificate }: TokenSummary): ReactElement => (
    <>
      {certificate && renew(name, certificate.subject)}
      {revoke(name)}
    </>
  );
  const actions = (
    <QuorumDialog label="Create a token" submitLabel="Create" onSubmit={create}>
      <Field name="name" label="Name" maxLength={64} required />
      <ScopeFields />
      <SignInFields />
    </QuorumDialog>
  );
  return (
    <TableCard
      title="Tokens"
      note="Each token gives access only to the pages, keys or app in its scope."
      actions={actions}
      rows={tokens}
      keyOf={({ name }) => name}
      empty="There is only the owner's token."
      columns={[
        ["Name", ({ name }) => name],
        ["Pages", pagesOf, "wide"],
        ["Keys", keysOf, "wide"],
        ["App", appOf],
        ["Sign-in", signInOf],
        ["Actions", actionsOf, "actions"],
      ]}
    />
  );
}
