// The first setup steps: get an administrator's key, and claim this node.

import { type ReactElement, useState } from "react";

import { consoleUrl, defaultAddresses } from "../../cluster/join";
import { createKey, PassphraseFields } from "../../session/new-key";
import { useAdminClient, useSession } from "../../session/session";
import { SignIn } from "../../session/sign-in";
import { storedKeyFile } from "../../session/store";
import { Button, Card, Field, Form, type FormValues } from "../../ui";
import type { StepProps } from "./progress";

export function KeyStep({ originNode }: StepProps): ReactElement {
  const { signIn } = useSession();
  const isClaimed = originNode.membership !== "unclaimed";
  const [hasKey, setHasKey] = useState(isClaimed || storedKeyFile() !== null);
  const other = <Button onClick={() => setHasKey(!hasKey)}>{hasKey ? "Create a new key" : "I have a key"}</Button>;
  if (hasKey) {
    return (
      <Card
        title="Open your key"
        note={isClaimed && "This node has been claimed. Continue with the key that claimed it."}
        actions={!isClaimed && other}
      >
        <SignIn />
      </Card>
    );
  }
  return (
    <Card title="Create the administrator's key" actions={other}>
      <Form submitLabel="Create and download" onSubmit={async (values) => signIn(await createKey(values))}>
        <p>
          Every change to the cluster is signed with this key. It is generated in this browser and encrypted with your
          passphrase. Keep the downloaded file: you need it to sign in on other nodes.
        </p>
        <PassphraseFields />
      </Form>
    </Card>
  );
}

export function ClaimStep({ originNode, progress }: StepProps): ReactElement {
  const admin = useAdminClient();
  const isUnclaimed = originNode.membership === "unclaimed";
  const claim = async (values: FormValues): Promise<void> => {
    const [console, agent] = [consoleUrl(values.text("address")), await admin.server.connect(null)];
    await agent.claim(values.text("code"), admin.signer.publicKey);
    const addresses = defaultAddresses(console, agent.info);
    progress.update({ joining_nodes: [{ key: agent.key, addresses }], step: "nodes" });
  };
  return (
    <Card title="Claim this node">
      <Form submitLabel={isUnclaimed ? "Claim" : "Claim again"} onSubmit={claim}>
        <Field
          name="code"
          label="Claim code"
          placeholder="XXXX-XXXX-XXXX-XXXX"
          hint="An appliance shows it on its screen. Any other node has it in its log, and in the file claim-code."
          required
        />
        <Field
          name="address"
          label="Console address"
          defaultValue={location.protocol === "https:" ? `${location.hostname}:${location.port || 443}` : ""}
          hint="The address at which the other nodes reach this one."
          required
        />
      </Form>
    </Card>
  );
}
