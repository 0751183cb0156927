import type { ReactElement } from "react";

import { variant } from "../../api/types";
import { useCluster, useEvents } from "../../cluster/cluster";
import { useObstacle } from "../../cluster/obstacles";
import { headerDigest } from "../../crypto/backup-file";
import { useSteward } from "../../session/session";
import { Cancel, DialogButton, FormDialog } from "../../ui/dialog";
import { download } from "../../ui/download";
import { Field, type Submit, type Values } from "../../ui/form";
import { duration, moment, size } from "../../ui/format";
import { Hex } from "../../ui/hex";
import { Card, Facts } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { Empty } from "../../ui/notice";
import { Table } from "../../ui/table";
import { SharesForm } from "./shares";

const HOUR_SECONDS = 3600;

export function Backup(): ReactElement {
  const { recovery } = useCluster().status.statutes;
  const actions = (
    <DialogButton label="Make new shares" title="Make new recovery shares">
      {(close) => <SharesForm onDone={close} beside={<Cancel />} />}
    </DialogButton>
  );
  return (
    <>
      <Backups />
      <Card title="Recovery shares" actions={actions}>
        {recovery ? (
          <Facts
            items={[
              ["It takes", `${recovery.threshold} of ${recovery.shares}`],
              ["Set", <Hex value={recovery.signing_key.slice(0, 8)} />],
            ]}
          />
        ) : (
          <Empty>There are none, so no backup can be taken.</Empty>
        )}
      </Card>
    </>
  );
}

function Backups(): ReactElement {
  const [steward, { schedule, id }, obstacle] = [useSteward(), useCluster().status, useObstacle("quorum")];
  const take: Submit<ReactElement> = async (_, tell) => {
    const { outcome, agent } = await steward.change("backup");
    tell("Fetching the backup…");
    const { ticket, header } = variant(outcome, "backup");
    const file = await agent.backup(ticket);
    if ((await headerDigest(file)) !== header) throw new Error("The node's agent sent another backup.");
    download(`troika-${id.slice(0, 8)}-${moment(Date.now()).replace(/\D/g, "")}.backup`, file);
    return (
      <p>
        The backup has {size(file.size)}, and has been downloaded. <code>troika backup verify</code> checks it.
      </p>
    );
  };
  const plan = async (values: Values): Promise<void> => {
    const [every_seconds, keep] = [Math.round(values.number("hours") * HOUR_SECONDS), values.number("keep")];
    await steward.change({ "set-schedule": every_seconds > 0 ? { every_seconds, keep } : null });
  };
  const actions = (
    <>
      <FormDialog label="Schedule" title="Schedule backups" submitLabel="Save" obstacle={obstacle} onSubmit={plan}>
        <p>Each node writes backups to its own folder, and deletes the oldest.</p>
        <div className="pair">
          <Field
            name="hours"
            label="Every, in hours"
            hint="0 ends the schedule."
            type="number"
            min={0}
            max={8760}
            step="any"
            defaultValue={(schedule?.every_seconds ?? 24 * HOUR_SECONDS) / HOUR_SECONDS}
            required
          />
          <Field
            name="keep"
            label="Keep"
            type="number"
            min={1}
            max={65535}
            defaultValue={schedule?.keep ?? 7}
            required
          />
        </div>
      </FormDialog>
      <FormDialog
        label="Take a backup"
        title="Take a backup"
        submitLabel="Download"
        obstacle={obstacle}
        onSubmit={take}
      >
        <p>It is taken while the cluster serves, and only the recovery shares open it.</p>
      </FormDialog>
    </>
  );
  const note = schedule
    ? `Every ${duration(1000 * schedule.every_seconds)}, keeping ${schedule.keep}.`
    : "None is scheduled.";
  return (
    <Card title="Backups" note={note} actions={actions}>
      <Scheduled />
    </Card>
  );
}

function Scheduled(): ReactElement {
  const events = useEvents();
  return (
    <Loaded query={events}>
      {(histories) => (
        <Table
          label="Last scheduled backups"
          rows={histories.flatMap((all = [], node) => {
            const last = all.findLast((event) => event.kind === "backup" || event.kind === "backup-failed");
            return last ? [{ node, last }] : [];
          })}
          keyOf={({ node }) => node}
          empty="No node has written a scheduled backup."
          columns={[
            ["Node", ({ node }) => node],
            ["Last", ({ last }) => moment(last.time)],
            [
              "Outcome",
              ({ last }) => (last.kind === "backup" ? <code>{last.file}</code> : `Failed: ${last.error}`),
              "wide",
            ],
          ]}
        />
      )}
    </Loaded>
  );
}
