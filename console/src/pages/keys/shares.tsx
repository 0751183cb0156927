// Recovery shares are dealt in the browser, and saved before the cluster relies on them.

import { type ReactElement, type ReactNode, useState } from "react";

import { useCluster } from "../../cluster/cluster";
import { useObstacle } from "../../cluster/obstacles";
import { deal, type Dealt } from "../../crypto/shares";
import { useSteward } from "../../session/session";
import { Button } from "../../ui/button";
import { download } from "../../ui/download";
import { Check, Field, Form, type Values } from "../../ui/form";
import { numbered } from "../../ui/format";

export function SharesForm({ onDone, beside }: { onDone: () => void; beside?: ReactNode }): ReactElement {
  const [steward, { status }, obstacle] = [useSteward(), useCluster(), useObstacle("quorum")];
  const [dealt, setDealt] = useState<Dealt | null>(null);
  const [saved, setSaved] = useState<number[]>([]);

  if (!dealt) {
    const make = (values: Values): Promise<Dealt> =>
      deal(status.id, values.number("threshold"), values.number("shares"));
    const number = { type: "number", min: 1, max: 255, required: true };
    return (
      <Form
        key="deal"
        submitLabel="Make the shares"
        obstacle={obstacle}
        beside={beside}
        onSubmit={make}
        onDone={setDealt}
      >
        <p>
          Enough shares together open a backup, and stand in for a lost administrator's key. No backup opens without
          them.
          {status.statutes.recovery && " The present shares lose their rights, and open only the backups taken so far."}
        </p>
        <div className="pair">
          <Field name="shares" label="Shares" defaultValue={3} {...number} />
          <Field name="threshold" label="How many it takes" defaultValue={2} {...number} />
        </div>
      </Form>
    );
  }

  const unsaved = dealt.texts.map((_, index) => index + 1).filter((number) => !saved.includes(number));
  const adopt = async (): Promise<void> => {
    if (unsaved.length > 0) throw new Error(`First download ${numbered("share", unsaved)}.`);
    await steward.change({ "set-recovery": dealt.recovery });
  };
  const save = (text: string, number: number): void => {
    download(`troika-${dealt.recovery.signing_key.slice(0, 8)}-share-${number}.txt`, text);
    setSaved([...saved, number]);
  };
  return (
    <Form
      key="save"
      submitLabel="Use these shares"
      obstacle={obstacle}
      beside={beside}
      onSubmit={adopt}
      onDone={onDone}
    >
      <p>Download each, and give it to its keeper. They exist only on this page, and the cluster never sees them.</p>
      <div className="row">
        {dealt.texts.map((text, index) => (
          <Button key={text} onClick={() => save(text, index + 1)}>
            {saved.includes(index + 1) ? "✓ " : ""}Download share {index + 1}
          </Button>
        ))}
      </div>
      <Check required>I have saved every share, and will keep them apart.</Check>
    </Form>
  );
}
