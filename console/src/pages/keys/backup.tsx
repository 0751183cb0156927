import type { ReactElement } from "react";

import { variant } from "../../api/variant";
import { useCluster } from "../../cluster/cluster";
import { QuorumDialog } from "../../cluster/dialogs";
import { useEvents } from "../../cluster/queries";
import { headerDigest } from "../../crypto/backup-file";
import {
  Card,
  dateTime,
  DialogButton,
  download,
  duration,
  Empty,
  type FormValues,
  Hex,
  mapQuery,
  NumberField,
  Properties,
  size,
  type Submit,
  TableCard,
} from "../../ui";
import { SharesForm } from "./shares";

const HOUR_SECONDS = 3600;

export function Backup(): ReactElement {
  const { recovery } = useCluster().status.access_config;
  const actions = (
    <DialogButton label="Make new shares" title="Make new recovery shares">
      <SharesForm />
    </DialogButton>
  );
  return (
    <>
      <Backups />
      <Card title="Recovery shares" actions={actions}>
        {recovery ? (
          <Properties
            items={{
              "Shares needed": `${recovery.threshold} of ${recovery.shares}`,
              Set: <Hex value={recovery.signing_key.slice(0, 8)} />,
            }}
          />
        ) : (
          <Empty>There are no recovery shares, so no backup can be taken.</Empty>
        )}
      </Card>
    </>
  );
}

function Backups(): ReactElement {
  const { admin, status } = useCluster();
  const { schedule, id } = status;
  const lastBackups = mapQuery(useEvents(), (histories) =>
    histories.flatMap((all = [], node) => {
      const last = all.findLast((event) => event.kind === "backup" || event.kind === "backup-failed");
      return last ? [{ ...last, node }] : [];
    }),
  );
  const take: Submit<ReactElement> = async (_, onProgress) => {
    const { outcome, agent } = await admin.change("backup");
    onProgress("Fetching the backup…");
    const { ticket, header } = variant(outcome, "backup");
    const file = await agent.backup(ticket);
    if ((await headerDigest(file)) !== header)
      throw new Error("The node's agent sent a different backup than the one that was requested.");
    download(`troika-${id.slice(0, 8)}-${dateTime(Date.now()).replace(/\D/g, "")}.backup`, file);
    return (
      <p>
        The backup has {size(file.size)}, and has been downloaded. <code>troika backup verify</code> checks it.
      </p>
    );
  };
  const plan = async (values: FormValues): Promise<void> => {
    const [every_seconds, keep] = [Math.round(values.number("hours") * HOUR_SECONDS), values.number("keep")];
    await admin.change({ "set-schedule": every_seconds > 0 ? { every_seconds, keep } : null });
  };
  const actions = (
    <>
      <QuorumDialog label="Schedule" title="Schedule backups" submitLabel="Save" onSubmit={plan}>
        <p>Each node writes backups to its own folder, and deletes the oldest.</p>
        <div className="pair">
          <NumberField
            name="hours"
            label="Every, in hours"
            hint="0 ends the schedule."
            min={0}
            max={8760}
            step="any"
            defaultValue={(schedule?.every_seconds ?? 24 * HOUR_SECONDS) / HOUR_SECONDS}
          />
          <NumberField name="keep" label="Keep" min={1} max={65535} defaultValue={schedule?.keep ?? 7} />
        </div>
      </QuorumDialog>
      <QuorumDialog label="Take a backup" submitLabel="Download" onSubmit={take}>
        <p>The cluster keeps serving during the backup. Only the recovery shares can decrypt it.</p>
      </QuorumDialog>
    </>
  );
  const note = schedule
    ? `Every ${duration(1000 * schedule.every_seconds)}, keeping ${schedule.keep}.`
    : "None is scheduled.";
  return (
    <TableCard
      title="Backups"
      note={note}
      actions={actions}
      label="Last scheduled backups"
      rows={lastBackups}
      empty="No node has written a scheduled backup."
      columns={[
        ["Node", ({ node }) => node],
        ["Last", ({ time }) => dateTime(time)],
        ["Outcome", (last) => (last.kind === "backup" ? <code>{last.file}</code> : `Failed: ${last.error}`), "wide"],
      ]}
    />
  );
}
