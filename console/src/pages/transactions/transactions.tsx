import type { ReactElement } from "react";

import type { TransactionSummary } from "../../api/types";
import { QuorumDialog } from "../../cluster/quorum-dialog";
import { useSiteQuery } from "../../cluster/site-query";
import { useAdminClient } from "../../session/session";
import { count, duration, NONE, plural } from "../../ui/format";
import { Hex } from "../../ui/hex";
import { Card, Page } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { Badge } from "../../ui/notice";
import { Table } from "../../ui/table";

const REFRESH_MS = 2000;

export function Transactions(): ReactElement {
  const listing = useSiteQuery({ transactions: "list" }, "transactions", REFRESH_MS);
  return (
    <Page title="Transactions" note="The transactions that clients have open on the key-value store.">
      <Loaded query={listing}>
        {({ transactions, open }) => (
          <Card
            title={plural(open, "open transaction")}
            note={open > transactions.length && `These are the oldest ${count(transactions.length)}.`}
          >
            <Open transactions={transactions} />
          </Card>
        )}
      </Loaded>
    </Page>
  );
}

function Open({ transactions }: { transactions: TransactionSummary[] }): ReactElement {
  const seconds = (number: number): string => (number === 0 ? "0 s" : duration(1000 * number));
  return (
    <Table
      label="Open transactions"
      rows={transactions}
      keyOf={({ id }) => id}
      empty="No transaction is open."
      columns={[
        ["Id", ({ id }) => <Hex value={id} />],
        ["Mode", ({ mode }) => (mode === "optimistic" ? "Optimistic" : "Pessimistic")],
        ["Token", ({ token }) => token ?? NONE],
        ["State", (one) => <State transaction={one} />, "wide"],
        ["Age", ({ age_seconds }) => seconds(age_seconds), "number"],
        ["Idle", ({ idle_seconds }) => seconds(idle_seconds), "number"],
        ["Keys", ({ keys }) => count(keys), "number"],
        ["Writes", ({ writes }) => count(writes), "number"],
        ["Actions", (one) => <Abort transaction={one} />, "actions"],
      ]}
    />
  );
}

function State({ transaction: { blocked, is_prepared } }: { transaction: TransactionSummary }): ReactElement {
  if (!blocked) return <Badge tone="good">{is_prepared ? "Prepared" : "Open"}</Badge>;
  return (
    <>
      <Badge tone="warning">Blocked</Badge> by <Hex value={blocked.behind} /> at{" "}
      <span className="mono">{blocked.key}</span>
    </>
  );
}

function Abort({ transaction: { id, writes } }: { transaction: TransactionSummary }): ReactElement {
  const [admin, name] = [useAdminClient(), `Abort ${id.slice(0, 16)}`];
  return (
    <QuorumDialog
      label="Abort"
      name={name}
      isDangerous
      onSubmit={() => admin.changeSite({ transactions: { abort: id } })}
    >
      <p>
        It loses its locks and its {plural(writes, "write")}. Its client is told that an administrator did this, and not
        to retry.
      </p>
    </QuorumDialog>
  );
}
