import type { ReactElement } from "react";

import { useCluster } from "../../cluster/cluster";
import { QuorumDialog } from "../../cluster/dialogs";
import { useEvents } from "../../cluster/queries";
import { pollUntil } from "../../cluster/retry";
import { Card, count, duration, Loaded, mapQuery, nodeList, NONE, Page, Properties, Stats, TableCard } from "../../ui";
import { History, LeaderChart } from "./timeline";
import { viewSpansOf } from "./view-spans";

const TRANSFER_TIMEOUT_MS = 30_000;

export function ViewChanges(): ReactElement {
  const { status, latestView, unreachable } = useCluster();
  const viewSpans = mapQuery(useEvents(), viewSpansOf);
  const { leader_timeout_ms, request_timeout_ms, window, checkpoint_interval } = status.settings;
  const missing = unreachable.length > 0 ? ` The events of ${nodeList(unreachable)} are stale or missing.` : "";
  return (
    <Page title="View changes" actions={<TransferLeadership />}>
      <Stats
        items={{
          Leader: latestView?.leader == null || latestView.changing_view ? NONE : `Node ${latestView.leader}`,
          View: count(latestView?.view),
          Epoch: count(latestView?.epoch),
          "Term (configuration number)": count(status.term),
        }}
      />
      <Card title="Timeline" note={`As reported by each node, with its own clock.${missing}`}>
        <Loaded query={viewSpans}>
          {(spans) => (
            <>
              <LeaderChart spans={spans} />
              <History spans={spans} />
            </>
          )}
        </Loaded>
      </Card>
      <div className="pair">
        <Pillars />
        <Card title="Timeouts" note="They are fixed when the cluster is formed.">
          <Properties
            items={{
              Leader: `${duration(leader_timeout_ms)}, and doubled while views fail`,
              Request: `${duration(request_timeout_ms)} until a client gets 503`,
              Checkpoint: `Every ${count(checkpoint_interval)} order numbers`,
              Window: `${count(window)} order numbers`,
            }}
          />
        </Card>
      </div>
    </Page>
  );
}

function Pillars(): ReactElement {
  const { members, status } = useCluster();
  const { window } = status.settings;
  const rows = members.flatMap(({ id, last, live }) => last?.node.pillars.map((one) => ({ ...one, id, live })) ?? []);
  return (
    <TableCard
      title="Pillars"
      rows={rows}
      isStale={({ live }) => !live}
      empty="No node is ordering."
      columns={[
        ["Node", ({ id, live }) => (live ? id : `${id} (stale)`)],
        ["Pillar", ({ pillar }) => pillar],
        ["Next order", ({ next_order }) => count(next_order), "number"],
        ["Checkpoint", ({ checkpoint }) => count(checkpoint), "number"],
        ["Window", ({ checkpoint }) => `${count(checkpoint + 1)} – ${count(checkpoint + window)}`, "number"],
      ]}
    />
  );
}

function TransferLeadership(): ReactElement {
  const { admin, latestView } = useCluster();
  const transfer = async (): Promise<void> => {
    if (!latestView) throw new Error("There is no leader.");
    const { epoch, view } = latestView;
    await admin.change({ "transfer-leadership": { epoch, view } });
    const hasChanged = async (): Promise<boolean> => {
      const { node } = await admin.getVotedStatus();
      return node.epoch > epoch || node.view > view;
    };
    await pollUntil(hasChanged, TRANSFER_TIMEOUT_MS, "The command was accepted, but the leader has not changed.");
  };
  return (
    <QuorumDialog label="Transfer leadership" submitLabel="Change the view" onSubmit={transfer}>
      <p>
        Node {latestView?.leader} stops leading, and the next node that answers takes over. Requests wait while the view
        changes, and none is lost.
      </p>
    </QuorumDialog>
  );
}
