// The sign-in page of a node that is a cluster member.

import type { ReactElement } from "react";

import { Signer } from "../crypto/keys";
import { FormDialog } from "../ui/dialog";
import type { FormValues } from "../ui/form";
import { Secret } from "../ui/hex";
import { Card, Page } from "../ui/layout";
import { createKey, PassphraseFields } from "./new-key";
import { SignIn } from "./sign-in";

export function SignInPage(): ReactElement {
  const create = async (values: FormValues): Promise<ReactElement> => (
    <Secret label="Public key" text={(await Signer.of(await createKey(values))).publicKey}>
      Your key has been downloaded. Give this public key to an administrator, who adds it under Keys.
    </Secret>
  );
  return (
    <Page title="Sign in">
      <Card>
        <SignIn />
      </Card>
      <p className="row">
        <span className="muted">New to this cluster?</span>
        <FormDialog label="Create a key" title="Create an administrator's key" submitLabel="Create" onSubmit={create}>
          <p>The new key replaces any key that this browser has stored for this console.</p>
          <PassphraseFields />
        </FormDialog>
      </p>
    </Page>
  );
}
