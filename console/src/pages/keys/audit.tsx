import type { ReactElement } from "react";
import { Link, useSearchParams } from "wouter";

import type { AuditEntry } from "../../api/types";
import { useCluster } from "../../cluster/cluster";
import { usePoll } from "../../cluster/queries";
import { dateTime, TableCard } from "../../ui";

export function Audit(): ReactElement {
  const { admin, status } = useCluster();
  const [search] = useSearchParams();
  const before = Number(search.get("before")) || null;
  const entries = usePoll(["audit", status.id, before], 5000, () => admin.read({ audit: { before } }, "audit"));
  const oldest = entries.data?.at(-1)?.number ?? 1;
  const actions = (
    <>
      {before && <Link href="/keys/audit">Latest</Link>}
      {oldest > 1 && <Link href={`/keys/audit?before=${oldest}`}>Earlier</Link>}
    </>
  );
  return (
    <TableCard
      title="Audit log"
      note="Every command that changes something, with the time that the nodes agreed on. Entries are never deleted."
      actions={actions}
      rows={entries}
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
  );
}

function outcomeOf({ outcome, reason }: AuditEntry): string {
  if (outcome === "refused") return reason ? `Refused: ${reason}` : "Refused";
  return outcome === "done" ? "Done" : "Not recorded";
}
