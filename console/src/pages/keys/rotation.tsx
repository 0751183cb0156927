import type { ReactElement } from "react";

import { useCluster, useDisabledReason } from "../../cluster/cluster";
import { reconfigure, RECONFIGURE_WARNING } from "../../cluster/reconfigure";
import { random, sha256, toHex, utf8 } from "../../crypto/bytes";
import { Card, Checkbox, download, FormDialog, Hex, Properties, Secret, type Submit } from "../../ui";

export function Rotation(): ReactElement {
  const { admin, status } = useCluster();
  const disabledReason = useDisabledReason("every node");
  const rotate: Submit<ReactElement | null> = async (values, onProgress) => {
    if (!values.has("token")) return reconfigure(admin, {}, onProgress).then(() => null);
    const token = toHex(random(32));
    // The token is saved before it is sent, so that a failed request cannot lose it.
    download(`troika-owner-token-${status.term + 1}.txt`, `${token}\n`);
    await reconfigure(admin, { ownerToken: toHex(await sha256(utf8(token))) }, onProgress);
    return (
      <Secret label="Owner's token" text={token}>
        This is the owner's token now, and it has been downloaded. Put it in your cluster.json.
      </Secret>
    );
  };
  const actions = (
    <FormDialog label="Rotate" title="Rotate the secrets" isDangerous disabledReason={disabledReason} onSubmit={rotate}>
      <p>{RECONFIGURE_WARNING} Named tokens and the certificate stay.</p>
      <Checkbox name="token">Replace the owner's token too. The current one stops working.</Checkbox>
    </FormDialog>
  );
  return (
    <Card
      title="Cluster secrets"
      note="Each term (a numbered configuration of the cluster) has its own secrets. No administrator ever sees them."
      actions={actions}
    >
      <Properties items={{ Term: status.term, "Owner's token, SHA-256": <Hex value={status.owner_token} isFull /> }} />
    </Card>
  );
}
