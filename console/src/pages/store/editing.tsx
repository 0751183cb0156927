// Each change is conditional on the revision that the operator saw, so it cannot overwrite a client's write.

import { useQuery } from "@tanstack/react-query";
import { type ReactElement, useId } from "react";

import { type KeyEntry, variant } from "../../api/types";
import { useDisabledReason } from "../../cluster/disabled-reason";
import { useAdminClient } from "../../session/session";
import { DialogButton, DialogForm, FormDialog } from "../../ui/dialog";
import { Field, type FormValues, TextArea } from "../../ui/form";
import { Loaded } from "../../ui/loaded";
import { Notice } from "../../ui/notice";
import { editable, encoded, shown } from "./text";

/** Browsers may submit line ends as CRLF. */
function valueOf(values: FormValues): string {
  return encoded(values.exact("value").replaceAll("\r\n", "\n"));
}

export function AddKey({ prefix }: { prefix: string }): ReactElement {
  const admin = useAdminClient();
  const add = (values: FormValues): Promise<unknown> =>
    admin.changeSite(
      { keys: { put: { key: encoded(values.exact("key")), value: valueOf(values), modified: 0 } } },
      true,
    );
  return (
    <FormDialog
      label="Add a key"
      title="Add a key"
      submitLabel="Add"
      disabledReason={useDisabledReason("quorum")}
      onSubmit={add}
    >
      <Field name="key" label="Key" defaultValue={prefix} required />
      <TextArea name="value" label="Value" />
    </FormDialog>
  );
}

export function EditKey({ entry }: { entry: KeyEntry }): ReactElement {
  const name = `Edit ${shown(entry.key)}`;
  return (
    <DialogButton label="Edit" name={name} title={name}>
      {(close) => <Editor encodedKey={entry.key} close={close} />}
    </DialogButton>
  );
}

function Editor({ encodedKey: key, close }: { encodedKey: string; close: () => void }): ReactElement {
  const [admin, disabledReason] = [useAdminClient(), useDisabledReason("quorum")];
  const whole = useQuery({
    queryKey: ["key", useId()],
    queryFn: async () => variant(await admin.readSite({ keys: { get: { key } } }), "keys").entries,
    staleTime: "static",
    gcTime: 0,
  });
  return (
    <Loaded query={whole}>
      {([entry]) => {
        const text = entry && editable(entry.value);
        const save = (values: FormValues): Promise<unknown> =>
          admin.changeSite({ keys: { put: { key, value: valueOf(values), modified: entry?.modified ?? 0 } } }, true);
        return (
          <DialogForm submitLabel="Save" disabledReason={disabledReason} onSubmit={save} close={close}>
            {!entry && <Notice tone="warning">This key has been deleted. Saving creates it again.</Notice>}
            {text === null && (
              <Notice tone="warning">
                This value is binary, or has carriage returns, so it is not shown. Saving replaces it.
              </Notice>
            )}
            <TextArea name="value" label="Value" defaultValue={text ?? ""} />
          </DialogForm>
        );
      }}
    </Loaded>
  );
}

export function DeleteKey({ entry: { key, modified } }: { entry: KeyEntry }): ReactElement {
  const [admin, name] = [useAdminClient(), `Delete ${shown(key)}`];
  return (
    <FormDialog
      label="Delete"
      name={name}
      title={name}
      submitLabel="Delete"
      isDangerous
      disabledReason={useDisabledReason("quorum")}
      onSubmit={() => admin.changeSite({ keys: { delete: { key, modified } } })}
    >
      <p>Its watchers are notified. Its earlier values can be read until the history is compacted.</p>
    </FormDialog>
  );
}

export function KeepHistory({ seconds }: { seconds: number }): ReactElement {
  const admin = useAdminClient();
  return (
    <FormDialog
      label="History"
      title="Automatic compaction"
      submitLabel="Save"
      disabledReason={useDisabledReason("quorum")}
      onSubmit={(values) => admin.changeSite({ keys: { "keep-history": { seconds: values.number("seconds") } } })}
    >
      <Field
        name="seconds"
        label="Seconds of history"
        hint="Older revisions can no longer be read or watched. 0 keeps them until a client compacts."
        type="number"
        min={0}
        max={2 ** 32}
        defaultValue={seconds}
        required
      />
    </FormDialog>
  );
}
