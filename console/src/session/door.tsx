// Where a member's console begins.

import type { ReactElement } from "react";

import { Signer } from "../crypto/keys";
import { FormDialog } from "../ui/dialog";
import type { Values } from "../ui/form";
import { Secret } from "../ui/hex";
import { Card, Page } from "../ui/layout";
import { createKey, PassphraseFields } from "./new-key";
import { SignIn } from "./sign-in";

export function Door(): ReactElement {
  const create = async (values: Values): Promise<ReactElement> => (
    <Secret label="Public key" text={(await Signer.of(await createKey(values))).publicKey}>
      Your key has been downloaded. Give this public half to an administrator, who adds it under Keys.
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
          <p>It takes the place of any key that this browser keeps for this console.</p>
          <PassphraseFields />
        </FormDialog>
      </p>
    </Page>
  );
}
