import type { ReactElement } from "react";

import type { TransactionSummary } from "../../api/types";
import { ConfirmDialog } from "../../cluster/dialogs";
import { useSiteQuery } from "../../cluster/queries";
import { Badge, type Column, count, duration, Hex, Loaded, NONE, Page, plural, TableCard } from "../../ui";

const REFRESH_MS = 2000;
const COLUMNS: Column<TransactionSummary>[] = [
  ["Id", ({ id }) => <Hex value={id} />],
  ["Mode", ({ mode }) => (mode === "optimistic" ? "Optimistic" : "Pessimistic")],
  ["Token", ({ token }) => token ?? NONE],
  ["State", stateOf, "wide"],
  ["Age", ({ age_seconds }) => seconds(age_seconds), "number"],
  ["Idle", ({ idle_seconds }) => seconds(idle_seconds), "number"],
  ["Keys", ({ keys }) => count(keys), "number"],
  ["Writes", ({ writes }) => count(writes), "number"],
  ["Actions", abortDialog, "actions"],
];

export function Transactions(): ReactElement {
  const listing = useSiteQuery({ transactions: "list" }, "transactions", { refetchInterval: REFRESH_MS });
  return (
    <Page title="Transactions" note="The transactions that clients have open on the key-value store.">
      <Loaded query={listing}>
        {({ transactions, open }) => (
          <TableCard
            title={plural(open, "open transaction")}
            note={open > transactions.length && `These are the oldest ${count(transactions.length)}.`}
            label="Open transactions"
            rows={transactions}
            keyOf={({ id }) => id}
            empty="No transaction is open."
            columns={COLUMNS}
          />
        )}
      </Loaded>
    </Page>
  );
}

function seconds(number: number): string {
  return number === 0 ? "0 s" : duration(1000 * number);
}

function stateOf({ blocked, is_prepared }: TransactionSummary): ReactElement {
  if (!blocked) return <Badge tone="good">{is_prepared ? "Prepared" : "Open"}</Badge>;
  return (
    <>
      <Badge tone="warning">Blocked</Badge> by <Hex value={blocked.behind} /> at{" "}
      <span className="mono">{blocked.key}</span>
    </>
  );
}

function abortDialog({ id, writes }: TransactionSummary): ReactElement {
  const abort = { transactions: { abort: id } };
  return (
    <ConfirmDialog label="Abort" target={id.slice(0, 16)} onConfirm={(admin) => admin.changeSite(abort)}>
      <p>
        It loses its locks and its {plural(writes, "write")}. Its client is told that an administrator did this, and not
        to retry.
      </p>
    </ConfirmDialog>
  );
}
