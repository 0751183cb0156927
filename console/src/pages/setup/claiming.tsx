// The first steps: a key, and this node.

import { type ReactElement, useState } from "react";

import { consoleUrl, usualAddresses } from "../../cluster/recruits";
import { createKey, PassphraseFields } from "../../session/new-key";
import { useSession, useSteward } from "../../session/session";
import { SignIn } from "../../session/sign-in";
import { keptKeyFile } from "../../session/store";
import { Button } from "../../ui/button";
import { Field, Form, type Values } from "../../ui/form";
import { Card } from "../../ui/layout";
import type { StepProps } from "./setup";

export function KeyStep({ home }: StepProps): ReactElement {
  const { signIn } = useSession();
  const isClaimed = home.standing !== "unclaimed";
  const [hasKey, setHasKey] = useState(isClaimed || keptKeyFile() !== null);
  const other = <Button onClick={() => setHasKey(!hasKey)}>{hasKey ? "Create a new key" : "I have a key"}</Button>;
  if (hasKey) {
    return (
      <Card
        title="Open your key"
        note={isClaimed && "This node has been claimed. Go on with the key that claimed it."}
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
          Every change to the cluster is signed with this key. It is made in this browser and kept under your
          passphrase. Keep the file that is downloaded: with it you sign in on any node.
        </p>
        <PassphraseFields />
      </Form>
    </Card>
  );
}

export function ClaimStep({ home, progress }: StepProps): ReactElement {
  const steward = useSteward();
  const isUnclaimed = home.standing === "unclaimed";
  const claim = async (values: Values): Promise<void> => {
    const [console, agent] = [consoleUrl(values.text("address")), await steward.server.reach(null)];
    await agent.claim(values.text("code"), steward.signer.publicKey);
    progress.update({ recruits: [{ key: agent.key, addresses: usualAddresses(console, agent.info) }], step: "nodes" });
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
          hint="Of this node, as the other nodes reach it."
          required
        />
      </Form>
    </Card>
  );
}
