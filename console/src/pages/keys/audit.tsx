import { useQuery } from "@tanstack/react-query";
import type { ReactElement } from "react";
import { Link, useSearchParams } from "wouter";

import { type AuditEntry, variant } from "../../api/types";
import { useCluster } from "../../cluster/cluster";
import { useAdminClient } from "../../session/session";
import { dateTime } from "../../ui/format";
import { Card } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { Table } from "../../ui/table";

export function Audit(): ReactElement {
  const [admin, [search]] = [useAdminClient(), useSearchParams()];
  const before = Number(search.get("before")) || null;
  const entries = useQuery({
    queryKey: ["audit", useCluster().status.id, before],
    queryFn: async () => variant(await admin.read({ audit: { before } }), "audit"),
    refetchInterval: 5000,
  });
  const oldest = entries.data?.at(-1)?.number ?? 1;
  const actions = (
    <>
      {before && <Link href="/keys/audit">Latest</Link>}
      {oldest > 1 && <Link href={`/keys/audit?before=${oldest}`}>Earlier</Link>}
    </>
  );
  return (
    <Card
      title="Audit log"
      note="Every command that changes something, with the time that the nodes agreed on. Entries are never deleted."
      actions={actions}
    >
      <Loaded query={entries}>
        {(rows) => (
          <Table
            label="Audit log"
            rows={rows}
            keyOf={({ number }) => number}
            empty="There are no entries."
            columns={[
              ["No.", ({ number }) => number, "number"],
              ["Time", ({ time }) => dateTime(time)],
              ["By", ({ by }) => by],
              ["What", ({ what }) => what, "wide"],
              ["Outcome", outcomeOf],
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function outcomeOf({ outcome, reason }: AuditEntry): string {
  if (outcome === "refused") return reason ? `Refused: ${reason}` : "Refused";
  return outcome === "done" ? "Done" : "Not recorded";
}
