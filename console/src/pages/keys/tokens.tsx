import type { ReactElement } from "react";

import { variant } from "../../api/types";
import { QuorumDialog } from "../../cluster/quorum-dialog";
import { useSiteQuery } from "../../cluster/site-query";
import { useAdminClient } from "../../session/session";
import { Field, type FormValues } from "../../ui/form";
import { Secret } from "../../ui/hex";
import { Card } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { Table } from "../../ui/table";
import { appOf, keysOf, pagesOf, rightsOf, ScopeFields } from "./token-scopes";

export function Tokens(): ReactElement {
  const admin = useAdminClient();
  const tokens = useSiteQuery("list-tokens", "tokens", 10_000);
  const create = async (values: FormValues): Promise<ReactElement> => {
    const rights = rightsOf(values);
    return (
      <Secret label="Token" text={variant(await admin.changeSite({ "create-token": rights }, true), "token")}>
        It is shown only now. Send it as a bearer token, or as the password with any name.
      </Secret>
    );
  };
  const revoke = (name: string): ReactElement => (
    <QuorumDialog
      label="Revoke"
      name={`Revoke ${name}`}
      isDangerous
      onSubmit={() => admin.changeSite({ "revoke-token": name })}
    >
      <p>Every request with this token is refused from now on. That cannot be undone.</p>
    </QuorumDialog>
  );
  const actions = (
    <QuorumDialog label="Create a token" submitLabel="Create" onSubmit={create}>
      <Field name="name" label="Name" maxLength={64} required />
      <ScopeFields />
    </QuorumDialog>
  );
  return (
    <Card title="Tokens" note="Each token gives access only to the pages, keys or app in its scope." actions={actions}>
      <Loaded query={tokens}>
        {(rows) => (
          <Table
            label="Tokens"
            rows={rows}
            keyOf={({ name }) => name}
            empty="There is only the owner's token."
            columns={[
              ["Name", ({ name }) => name],
              ["Pages", pagesOf, "wide"],
              ["Keys", keysOf, "wide"],
              ["App", appOf],
              ["Actions", ({ name }) => revoke(name), "actions"],
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}
