import { type ReactElement, useState } from "react";

import { Agent, originApi, STATUS } from "../api/agent";
import { NOT_AN_ADMINISTRATOR, refusalKind } from "../api/errors";
import { ConsoleServer } from "../api/server";
import { readText } from "../crypto/bytes";
import { isEncrypted, parseKeyFile } from "../crypto/key-file";
import { Signer } from "../crypto/keys";
import { Button, Card, Field, Form, FormDialog, type FormValues, Notice, Page, Secret } from "../ui";
import { createKey, PassphraseFields } from "./new-key";
import { useSession } from "./session";
import { storedKeyFile, storeKeyFile } from "./store";

const KEY_FILE_BYTES_MAX = 64 * 1024;

export function SignIn(): ReactElement {
  const { signIn, signOutReason } = useSession();
  const [stored, setStored] = useState(storedKeyFile);

  const submit = async (values: FormValues): Promise<void> => {
    const [file] = values.files("key");
    const pem = stored ?? (file ? await readText(file.slice(0, KEY_FILE_BYTES_MAX), file.name) : "");
    const seed = await parseKeyFile(pem, values.exact("passphrase"));
    const originNode = await Agent.connect(originApi);
    if (originNode.info.membership !== "unclaimed") {
      const signer = await Signer.of(seed);
      const asked = new ConsoleServer(signer)
        .connectVerified(null)
        .then(({ agent }) => agent.signAndSend(signer, STATUS));
      await asked.catch((error: unknown) => {
        throw refusalKind(error) === "forbidden" ? new Error(NOT_AN_ADMINISTRATOR) : error;
      });
    }
    if (isEncrypted(pem)) storeKeyFile(pem);
    await signIn(seed);
  };

  const other = stored !== null && <Button onClick={() => setStored(null)}>Use another key</Button>;
  return (
    <>
      {signOutReason && <Notice tone="warning">{signOutReason}</Notice>}
      <Form submitLabel="Sign in" onSubmit={submit} secondaryActions={other}>
        {stored === null ? (
          <Field
            name="key"
            type="file"
            label="Key file"
            required
            hint="It is read in this browser, and sent nowhere."
          />
        ) : (
          <p>Your key is stored in this browser, encrypted with its passphrase.</p>
        )}
        <Field
          name="passphrase"
          type="password"
          label="Passphrase"
          autoComplete="current-password"
          hint={stored === null ? "Leave it empty for a key that the troika command created." : undefined}
        />
      </Form>
    </>
  );
}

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
