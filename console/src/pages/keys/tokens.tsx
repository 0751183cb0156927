import { useQuery } from "@tanstack/react-query";
import type { ReactElement } from "react";

import { variant } from "../../api/types";
import { useDisabledReason } from "../../cluster/disabled-reason";
import { useAdminClient } from "../../session/session";
import { FormDialog } from "../../ui/dialog";
import { Field, type FormValues } from "../../ui/form";
import { NONE } from "../../ui/format";
import { Secret } from "../../ui/hex";
import { Card } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { Table } from "../../ui/table";
import { keysOf, pagesOf, rightsOf, ScopeFields } from "./token-scopes";

export function Tokens(): ReactElement {
  const [admin, disabledReason] = [useAdminClient(), useDisabledReason("quorum")];
  const tokens = useQuery({
    queryKey: ["tokens"],
    queryFn: async () => variant(await admin.readSite("list-tokens"), "tokens"),
    refetchInterval: 10_000,
  });
  const create = async (values: FormValues): Promise<ReactElement> => {
    const rights = rightsOf(values);
    return (
      <Secret label="Token" text={variant(await admin.changeSite({ "create-token": rights }, true), "token")}>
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
      disabledReason={disabledReason}
      onSubmit={() => admin.changeSite({ "revoke-token": name })}
    >
      <p>Every request with this token is refused from now on. That cannot be undone.</p>
    </FormDialog>
  );
  const actions = (
    <FormDialog
      label="Create a token"
      title="Create a token"
      submitLabel="Create"
      disabledReason={disabledReason}
      onSubmit={create}
    >
      <Field name="name" label="Name" maxLength={64} required />
      <ScopeFields />
    </FormDialog>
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
              [
                "App",
                ({ app, host }) =>
                  app == null ? (
                    NONE
                  ) : (
                    <>
                      Deploy <code>{(host ?? "") + app}</code>
                    </>
                  ),
              ],
              ["Actions", ({ name }) => revoke(name), "actions"],
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}
