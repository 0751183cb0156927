import type { ReactElement } from "react";

import { useCluster } from "../../cluster/cluster";
import { useObstacle } from "../../cluster/obstacles";
import { NEW_TERM, reshape } from "../../cluster/terms";
import { random, sha256, toHex, utf8 } from "../../crypto/bytes";
import { useSteward } from "../../session/session";
import { FormDialog } from "../../ui/dialog";
import { download } from "../../ui/download";
import { Check, type Submit } from "../../ui/form";
import { Hex, Secret } from "../../ui/hex";
import { Card, Facts } from "../../ui/layout";

export function Rotation(): ReactElement {
  const [steward, { status }, obstacle] = [useSteward(), useCluster(), useObstacle("every node")];
  const rotate: Submit<ReactElement | null> = async (values, tell) => {
    if (!values.has("token")) return reshape(steward, {}, tell).then(() => null);
    const token = toHex(random(32));
    // It is saved before the cluster hears of it, so that it cannot be lost on the way.
    download(`troika-owner-token-${status.term + 1}.txt`, `${token}\n`);
    await reshape(steward, { ownerToken: toHex(await sha256(utf8(token))) }, tell);
    return (
      <Secret label="Owner's token" text={token}>
        This is the owner's token now, and it has been downloaded. Put it in your cluster.json.
      </Secret>
    );
  };
  const actions = (
    <FormDialog
      label="Rotate"
      title="Rotate the secrets"
      submitLabel="Rotate"
      isDangerous
      obstacle={obstacle}
      onSubmit={rotate}
    >
      <p>{NEW_TERM} Named tokens and the certificate stay.</p>
      <Check name="token">Replace the owner's token too. The present one stops working.</Check>
    </FormDialog>
  );
  return (
    <Card title="Cluster secrets" note="Each term has its own, and no administrator ever sees them." actions={actions}>
      <Facts
        items={[
          ["Term", status.term],
          ["Owner's token, SHA-256", <Hex value={status.owner_token} isWhole />],
        ]}
      />
    </Card>
  );
}
