import { useQuery } from "@tanstack/react-query";
import type { ReactElement } from "react";

import { type AppSummary, variant } from "../../api/types";
import { useAdminClient } from "../../session/session";
import { count, dateTime, NONE, size } from "../../ui/format";
import { Card, Page } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { Table } from "../../ui/table";
import { Deploy, nameOf, Remove, RollBack, SetSecret } from "./changes";
import { AppLog } from "./log";

const REFRESH_MS = 5000;

export function Apps(): ReactElement {
  const admin = useAdminClient();
  const apps = useQuery({
    queryKey: ["apps"],
    queryFn: async () => variant(variant(await admin.readSite({ apps: "list" }), "apps"), "apps"),
    refetchInterval: REFRESH_MS,
  });
  return (
    <Page
      title="Apps"
      note="JavaScript that every replica runs. A response is sent once a quorum agrees on it."
      actions={<Deploy />}
    >
      <Card title="Mounted">
        <Loaded query={apps}>{(all) => <Mounted apps={all} />}</Loaded>
      </Card>
      <AppLog />
    </Page>
  );
}

function Mounted({ apps }: { apps: AppSummary[] }): ReactElement {
  const actions = (app: AppSummary): ReactElement => (
    <>
      <Deploy mount={app.mount} /> <RollBack app={app} /> <SetSecret app={app} /> <Remove app={app} />
    </>
  );
  return (
    <Table
      label="Apps"
      rows={apps}
      keyOf={({ mount }) => nameOf(mount)}
      empty="No app is mounted."
      columns={[
        ["Path", ({ mount }) => <span className="mono">{nameOf(mount)}</span>],
        ["Version", ({ live }) => count(live.number), "number"],
        ["Deployed", ({ live }) => (live.deployed > 0 ? dateTime(live.deployed) : NONE)],
        ["Keys", ({ keys }) => count(keys), "number"],
        ["Data", ({ data_bytes }) => size(data_bytes), "number"],
        ["Secrets", ({ secrets }) => secrets.join(", ") || NONE, "wide"],
        ["Actions", actions, "actions"],
      ]}
    />
  );
}
