import type { ReactElement } from "react";

import { useCluster, useEvents } from "../../cluster/cluster";
import { useObstacle } from "../../cluster/obstacles";
import { until } from "../../cluster/until";
import { useSteward } from "../../session/session";
import { FormDialog } from "../../ui/dialog";
import { count, duration, nodeList, NONE } from "../../ui/format";
import { Card, Facts, Page, Stats } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { Table } from "../../ui/table";
import { reignsOf } from "./reigns";
import { History, Strip } from "./timeline";

const HANDOVER_MS = 30_000;

export function ViewChanges(): ReactElement {
  const { status, leading, members } = useCluster();
  const events = useEvents();
  const { leader_timeout_ms, request_timeout_ms, window, checkpoint_interval } = status.settings;
  const silent = members.filter(({ isSilent }) => isSilent).map(({ id }) => id);
  return (
    <Page title="View changes" actions={<HandOn />}>
      <Stats
        items={[
          ["Leader", leading?.leader == null || leading.changing_view ? NONE : `Node ${leading.leader}`],
          ["View", count(leading?.view)],
          ["Epoch", count(leading?.epoch)],
          ["Term", count(status.term)],
        ]}
      />
      <Card
        title="Timeline"
        note={`Each node's own word, by its own clock.${silent.length > 0 ? ` That of ${nodeList(silent)} is stale or missing.` : ""}`}
      >
        <Loaded query={events}>
          {(histories) => (
            <>
              <Strip reigns={reignsOf(histories)} />
              <History reigns={reignsOf(histories)} />
            </>
          )}
        </Loaded>
      </Card>
      <div className="pair">
        <Pillars />
        <Card title="Timeouts" note="They are fixed when the cluster is formed.">
          <Facts
            items={[
              ["Leader", `${duration(leader_timeout_ms)}, and doubled while views fail`],
              ["Request", `${duration(request_timeout_ms)} until a client gets 503`],
              ["Checkpoint", `Every ${count(checkpoint_interval)} order numbers`],
              ["Window", `${count(window)} order numbers`],
            ]}
          />
        </Card>
      </div>
    </Page>
  );
}

function Pillars(): ReactElement {
  const { members, status } = useCluster();
  const rows = members.flatMap(({ id, last, live }) => last?.node.pillars.map((one) => ({ ...one, id, live })) ?? []);
  return (
    <Card title="Pillars">
      <Table
        label="Pillars"
        rows={rows}
        keyOf={({ id, pillar }) => `${id}.${pillar}`}
        isStale={({ live }) => !live}
        empty="No node is ordering."
        columns={[
          ["Node", ({ id, live }) => (live ? id : `${id} (stale)`)],
          ["Pillar", ({ pillar }) => pillar],
          ["Next order", ({ next_order }) => count(next_order), "number"],
          ["Checkpoint", ({ checkpoint }) => count(checkpoint), "number"],
          [
            "Window",
            ({ checkpoint }) => `${count(checkpoint + 1)} – ${count(checkpoint + status.settings.window)}`,
            "number",
          ],
        ]}
      />
    </Card>
  );
}

function HandOn(): ReactElement {
  const [steward, { leading }, obstacle] = [useSteward(), useCluster(), useObstacle("quorum")];
  const depose = async (): Promise<void> => {
    if (!leading) throw new Error("No node leads.");
    const { epoch, view } = leading;
    await steward.change({ depose: { epoch, view } });
    const hasChanged = async (): Promise<boolean> => {
      const { node } = await steward.consult();
      return node.epoch > epoch || node.view > view;
    };
    await until(hasChanged, HANDOVER_MS, "The order is given, but the leader has not changed.");
  };
  return (
    <FormDialog
      label="Hand leadership on"
      title="Hand leadership on"
      submitLabel="Change the view"
      obstacle={obstacle}
      onSubmit={depose}
    >
      <p>
        Node {leading?.leader} stops leading, and the next node that answers takes over. Requests wait while the view
        changes, and none is lost.
      </p>
    </FormDialog>
  );
}
