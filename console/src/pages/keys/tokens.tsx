import { useQuery } from "@tanstack/react-query";
import type { ReactElement } from "react";

import { variant } from "../../api/types";
import { useObstacle } from "../../cluster/obstacles";
import { useSteward } from "../../session/session";
import { FormDialog } from "../../ui/dialog";
import { Choice, Field, type Values } from "../../ui/form";
import { Secret } from "../../ui/hex";
import { Card } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { Table } from "../../ui/table";

export function Tokens(): ReactElement {
  const [steward, obstacle] = [useSteward(), useObstacle("quorum")];
  const tokens = useQuery({
    queryKey: ["tokens"],
    queryFn: async () => variant(await steward.readSite("list-tokens"), "tokens"),
    refetchInterval: 10_000,
  });
  const create = async (values: Values): Promise<ReactElement> => {
    const access = values.text("access") === "read" ? "read" : "write";
    const grant = {
      name: values.text("name"),
      access,
      prefix: values.text("prefix"),
      host: values.text("host") || null,
    } as const;
    return (
      <Secret label="Token" text={variant(await steward.changeSite({ "create-token": grant }, true), "token")}>
        It is shown only now. Send it as a bearer token, or as the password with any name.
      </Secret>
    );
  };
  const revoke = (name: string): ReactElement => (
    <FormDialog
      label="Revoke"
      name={`Revoke ${name}`}
      title={`Revoke ${name}`}
      submitLabel="Revoke"
      isDangerous
      obstacle={obstacle}
      onSubmit={() => steward.changeSite({ "revoke-token": name })}
    >
      <p>Every request with this token is refused from now on. That cannot be undone.</p>
    </FormDialog>
  );
  const actions = (
    <FormDialog
      label="Create a token"
      title="Create a token"
      submitLabel="Create"
      obstacle={obstacle}
      onSubmit={create}
    >
      <Field name="name" label="Name" maxLength={64} required />
      <Choice
        name="access"
        label="Access"
        options={[
          ["write", "Read and write"],
          ["read", "Read"],
        ]}
      />
      <Field name="prefix" label="Folder" defaultValue="/" required />
      <Field name="host" label="Host" hint="Without one it works for every site." />
    </FormDialog>
  );
  return (
    <Card title="Tokens" note="Clients write pages with them, and read private ones." actions={actions}>
      <Loaded query={tokens}>
        {(rows) => (
          <Table
            label="Tokens"
            rows={rows}
            keyOf={({ name }) => name}
            empty="There is only the owner's token."
            columns={[
              ["Name", ({ name }) => name],
              ["Access", ({ access }) => (access === "read" ? "Read" : "Read and write")],
              ["Folder", ({ prefix }) => <code>{prefix}</code>, "wide"],
              ["Host", ({ host }) => host ?? "Any"],
              ["Actions", ({ name }) => revoke(name), "actions"],
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}
