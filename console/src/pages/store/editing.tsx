// Each change is conditional on the revision that the operator saw, so it cannot overwrite a client's write.

import { useQuery } from "@tanstack/react-query";
import { type ReactElement, useId } from "react";

import type { AdminClient } from "../../api/admin-client";
import type { KeyEntry } from "../../api/types";
import { useCluster, useDisabledReason } from "../../cluster/cluster";
import { ConfirmDialog, QuorumDialog } from "../../cluster/dialogs";
import { DialogButton, Field, Form, type FormValues, Loaded, Notice, NumberField, TextArea } from "../../ui";
import { editable, encoded, shown } from "./text";

function put(admin: AdminClient, key: string, values: FormValues, modified: number): Promise<unknown> {
  // Browsers may submit line ends as CRLF.
  const value = encoded(values.exact("value").replaceAll("\r\n", "\n"));
  return admin.changeSite({ keys: { put: { key, value, modified } } }, true);
}

export function AddKey({ prefix }: { prefix: string }): ReactElement {
  const { admin } = useCluster();
  const add = (values: FormValues): Promise<unknown> => put(admin, encoded(values.exact("key")), values, 0);
  return (
    <QuorumDialog label="Add a key" submitLabel="Add" onSubmit={add}>
      <Field name="key" label="Key" defaultValue={prefix} required />
      <TextArea name="value" label="Value" />
    </QuorumDialog>
  );
}

export function EditKey({ entry }: { entry: KeyEntry }): ReactElement {
  return (
    <DialogButton label="Edit" name={`Edit ${shown(entry.key)}`}>
      <Editor encodedKey={entry.key} />
    </DialogButton>
  );
}

function Editor({ encodedKey: key }: { encodedKey: string }): ReactElement {
  const { admin } = useCluster();
  const disabledReason = useDisabledReason("quorum");
  const whole = useQuery({
    queryKey: ["key", useId()],
    queryFn: async () => (await admin.readSite({ keys: { get: { key } } }, "keys")).entries,
    staleTime: "static",
    gcTime: 0,
  });
  return (
    <Loaded query={whole}>
      {([entry]) => {
        const text = entry && editable(entry.value);
        const save = (values: FormValues): Promise<unknown> => put(admin, key, values, entry?.modified ?? 0);
        return (
          <Form submitLabel="Save" disabledReason={disabledReason} onSubmit={save}>
            {!entry && <Notice tone="warning">This key has been deleted. Saving creates it again.</Notice>}
            {text === null && (
              <Notice tone="warning">
                This value is binary, or has carriage returns, so it is not shown. Saving replaces it.
              </Notice>
            )}
            <TextArea name="value" label="Value" defaultValue={text ?? ""} />
          </Form>
        );
      }}
    </Loaded>
  );
}

export function DeleteKey({ entry: { key, modified } }: { entry: KeyEntry }): ReactElement {
  const command = { keys: { delete: { key, modified } } };
  return (
    <ConfirmDialog label="Delete" target={shown(key)} onConfirm={(admin) => admin.changeSite(command)}>
      <p>Its watchers are notified. Its earlier values can be read until the history is compacted.</p>
    </ConfirmDialog>
  );
}

export function KeepHistory({ seconds }: { seconds: number }): ReactElement {
  const { admin } = useCluster();
  const save = (values: FormValues): Promise<unknown> =>
    admin.changeSite({ keys: { "keep-history": { seconds: values.number("seconds") } } });
  return (
    <QuorumDialog label="History" title="Automatic compaction" submitLabel="Save" onSubmit={save}>
      <NumberField
        name="seconds"
        label="Seconds of history"
        hint="Older revisions can no longer be read or watched. 0 keeps them until a client compacts."
        min={0}
        max={2 ** 32}
        defaultValue={seconds}
      />
    </QuorumDialog>
  );
}
