import type { ReactElement } from "react";

import { useCluster } from "../../cluster/cluster";
import { ConfirmDialog, QuorumDialog } from "../../cluster/dialogs";
import { usePoll } from "../../cluster/queries";
import { KEY_FILE_NAME } from "../../session/new-key";
import { storedKeyFile } from "../../session/store";
import { Button, Checkbox, download, Field, type FormValues, Hex, Notice, TableCard } from "../../ui";

export function Administrators(): ReactElement {
  const { admin, status, me } = useCluster();
  const keyFile = storedKeyFile();
  const add = async (values: FormValues): Promise<void> => {
    const [name, key] = [values.text("name"), values.text("key").toLowerCase()];
    await admin.change(({ cluster }) => {
      if (cluster.access_config.administrators.some((one) => one.name === name)) throw new Error("That name is taken.");
      return { "set-administrator": { name, key, role: values.has("read-only") ? "read-only" : "admin" } };
    });
  };
  const remove = (name: string): ReactElement => (
    <ConfirmDialog label="Remove" target={name} onConfirm={() => admin.change({ "remove-administrator": name })}>
      <p>
        {name === me?.name ? "This is your own key, so you will be signed out. It" : "That key"} can no longer manage or
        view the cluster. Tokens that its holder knows keep working.
      </p>
    </ConfirmDialog>
  );
  const actions = (
    <>
      {keyFile && <Button onClick={() => download(KEY_FILE_NAME, keyFile)}>Download this browser's key</Button>}
      <QuorumDialog label="Add an administrator" submitLabel="Add" onSubmit={add}>
        <p>They create a key on any node's sign-in page, and give you its public key.</p>
        <Field name="name" label="Name" maxLength={64} required />
        <Field name="key" label="Public key" pattern="\s*[0-9a-fA-F]{64}\s*" hint="64 hex digits." required />
        <Checkbox name="read-only">Read-only</Checkbox>
      </QuorumDialog>
    </>
  );
  return (
    <TableCard
      title="Administrators"
      note="The cluster accepts commands from these keys, and from the recovery shares."
      actions={actions}
      rows={status.access_config.administrators}
      keyOf={({ key }) => key}
      columns={[
        ["Name", ({ name, key }) => (key === me?.key ? `${name} (you)` : name)],
        ["Role", ({ role }) => (role === "admin" ? "Administrator" : "Read-only")],
        ["Public key", ({ key }) => <Hex value={key} isFull />, "wide"],
        ["Actions", ({ name }) => remove(name), "actions"],
      ]}
    >
      <Unconfirmed />
    </TableCard>
  );
}

/** A removal is complete only when every node has it. */
function Unconfirmed(): ReactElement | null {
  const { admin, status } = useCluster();
  const { administrators, recovery } = status.access_config;
  const confirm = (): Promise<number[]> => admin.read("confirm-administrators", "unconfirmed");
  const nodes = usePoll(["unconfirmed", administrators, recovery], 10_000, confirm).data;
  if (!nodes || nodes.length === 0) return null;
  return (
    <Notice tone="warning">
      Node {nodes.join(" and node ")} has not confirmed this list. It may still accept a key that was removed while it
      was down, so that removal is not complete. Restart the node, or replace it.
    </Notice>
  );
}
