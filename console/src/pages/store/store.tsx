import { keepPreviousData } from "@tanstack/react-query";
import type { ReactElement } from "react";
import { Link, useSearchParams } from "wouter";

import type { KeyEntry } from "../../api/types";
import { useSiteQuery } from "../../cluster/queries";
import { fromBase64 } from "../../crypto/bytes";
import { Card, type Column, count, duration, Field, Loaded, NONE, Page, plural, size, Stats, Table } from "../../ui";
import { AddKey, DeleteKey, EditKey, KeepHistory } from "./editing";
import { encoded, shown } from "./text";

const POLLING = { refetchInterval: 5000, placeholderData: keepPreviousData };
const COLUMNS: Column<KeyEntry>[] = [
  ["Key", ({ key }) => <span className="mono">{shown(key)}</span>, "wide"],
  ["Value", ({ value, bytes }) => shown(value, fromBase64(value).length < bytes), "wide"],
  ["Size", ({ bytes }) => size(bytes), "number"],
  ["Revision", ({ modified }) => count(modified), "number"],
  ["Version", ({ version }) => count(version), "number"],
  ["Lease", ({ lease }) => lease ?? NONE],
  ["Actions", actionsOf, "actions"],
];

export function Store(): ReactElement {
  const [search, setSearch] = useSearchParams();
  const [prefix, after] = [search.get("prefix") ?? "", search.get("after") ?? ""];
  const listing = useSiteQuery({ keys: { list: { prefix: encoded(prefix), after } } }, "keys", POLLING);
  const keyOf = ({ key }: KeyEntry): string => key;
  const from = (key: string): string => `/store?${new URLSearchParams({ prefix, after: key })}`;
  return (
    <Page title="Store" note="The keys that etcd's clients read and write.">
      <Loaded query={listing}>
        {({ store, entries, count: total }) => (
          <>
            <Stats
              items={{
                Revision: count(store.revision),
                "Compacted to": store.compacted === 0 ? NONE : count(store.compacted),
                "History kept": store.history_seconds === 0 ? "Forever" : duration(1000 * store.history_seconds),
                "Stored, with history": size(store.used_bytes),
              }}
            />
            <Card
              title={`${plural(total, "key")}${after ? " from here" : ""}`}
              actions={
                <>
                  <KeepHistory seconds={store.history_seconds} />
                  <AddKey prefix={prefix} />
                </>
              }
            >
              <Field
                name="prefix"
                label="Prefix"
                type="search"
                value={prefix}
                onChange={(event) => setSearch({ prefix: event.target.value }, { replace: true })}
              />
              <Table label="Stored keys" rows={entries} keyOf={keyOf} empty="There is no key here." columns={COLUMNS} />
              <div className="row">
                {after && <Link href={from("")}>First page</Link>}
                {total > entries.length && <Link href={from(entries.at(-1)?.key ?? "")}>Next page</Link>}
              </div>
            </Card>
          </>
        )}
      </Loaded>
    </Page>
  );
}

function actionsOf(entry: KeyEntry): ReactElement {
  return (
    <>
      <EditKey entry={entry} /> <DeleteKey entry={entry} />
    </>
  );
}
