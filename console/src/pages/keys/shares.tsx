// Recovery shares are generated in the browser, and must be saved before the cluster starts to use them.

import { type ReactElement, useState } from "react";

import { useCluster, useDisabledReason } from "../../cluster/cluster";
import { createShares, type ShareSet } from "../../crypto/shares";
import { Button, Checkbox, download, Form, type FormValues, numbered, NumberField } from "../../ui";

export function SharesForm({ onDone }: { onDone?: () => void }): ReactElement {
  const { admin, status } = useCluster();
  const disabledReason = useDisabledReason("quorum");
  const [shareSet, setShareSet] = useState<ShareSet | null>(null);
  const [saved, setSaved] = useState<number[]>([]);

  if (!shareSet) {
    const make = (values: FormValues): Promise<ShareSet> =>
      createShares(status.id, values.number("threshold"), values.number("shares"));
    return (
      <Form
        key="create"
        submitLabel="Make the shares"
        disabledReason={disabledReason}
        onSubmit={make}
        onDone={setShareSet}
      >
        <p>
          Enough shares together decrypt a backup, and can replace a lost administrator's key. A backup cannot be
          decrypted without them.
          {status.access_config.recovery &&
            " The current shares lose their administrator rights, and decrypt only the backups taken so far."}
        </p>
        <div className="pair">
          <NumberField name="shares" label="Shares" defaultValue={3} min={1} max={255} />
          <NumberField name="threshold" label="Shares needed" defaultValue={2} min={1} max={255} />
        </div>
      </Form>
    );
  }

  const unsaved = shareSet.texts.map((_, index) => index + 1).filter((number) => !saved.includes(number));
  const adopt = async (): Promise<void> => {
    if (unsaved.length > 0) throw new Error(`First download ${numbered("share", unsaved)}.`);
    await admin.change({ "set-recovery": shareSet.recovery });
  };
  const save = (text: string, number: number): void => {
    download(`troika-${shareSet.recovery.signing_key.slice(0, 8)}-share-${number}.txt`, text);
    setSaved([...saved, number]);
  };
  return (
    <Form key="save" submitLabel="Use these shares" disabledReason={disabledReason} onSubmit={adopt} onDone={onDone}>
      <p>
        Download each share, and give each to a different person. They exist only on this page, and the cluster never
        sees them.
      </p>
      <div className="row">
        {shareSet.texts.map((text, index) => (
          <Button key={text} onClick={() => save(text, index + 1)}>
            {saved.includes(index + 1) ? "✓ " : ""}Download share {index + 1}
          </Button>
        ))}
      </div>
      <Checkbox required>I have saved every share, and will keep them apart.</Checkbox>
    </Form>
  );
}
