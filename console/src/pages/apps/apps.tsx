import type { ReactElement } from "react";

import type { AppSummary } from "../../api/types";
import { variant } from "../../api/variant";
import { useCluster } from "../../cluster/cluster";
import { usePoll } from "../../cluster/queries";
import { type Column, count, dateTime, NONE, Page, size, TableCard } from "../../ui";
import { Deploy, nameOf, Remove, RollBack, SetSecret } from "./changes";
import { AppLog } from "./log";

const REFRESH_MS = 5000;
const COLUMNS: Column<AppSummary>[] = [
  ["Path", ({ mount }) => <span className="mono">{nameOf(mount)}</span>],
  ["Version", ({ live }) => count(live.number), "number"],
  ["Deployed", ({ live }) => (live.deployed > 0 ? dateTime(live.deployed) : NONE)],
  ["Keys", ({ keys }) => count(keys), "number"],
  ["Data", ({ data_bytes }) => size(data_bytes), "number"],
  ["Secrets", ({ secrets }) => secrets.join(", ") || NONE, "wide"],
  ["Actions", actionsOf, "actions"],
];

export function Apps(): ReactElement {
  const { admin } = useCluster();
  const apps = usePoll(["apps"], REFRESH_MS, async () =>
    variant(await admin.readSite({ apps: "list" }, "apps"), "apps"),
  );
  const keyOf = ({ mount }: AppSummary): string => nameOf(mount);
  const note = "JavaScript that every replica runs. A response is sent once a quorum agrees on it.";
  return (
    <Page title="Apps" note={note} actions={<Deploy />}>
      <TableCard title="Mounted" label="Apps" rows={apps} keyOf={keyOf} empty="No app is mounted." columns={COLUMNS} />
      <AppLog />
    </Page>
  );
}

function actionsOf(app: AppSummary): ReactElement {
  return (
    <>
      <Deploy mount={app.mount} /> <RollBack app={app} /> <SetSecret app={app} /> <Remove app={app} />
    </>
  );
}
