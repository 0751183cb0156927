import { useQuery } from "@tanstack/react-query";
import type { ReactElement } from "react";

import { type AppSummary, variant } from "../../api/types";
import { useSteward } from "../../session/session";
import { count, moment, NONE, size } from "../../ui/format";
import { Card, Page } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { Table } from "../../ui/table";
import { Deploy, nameOf, Remove, RollBack, SetSecret } from "./changes";
import { AppLog } from "./log";

const REFRESH_MS = 5000;

export function Apps(): ReactElement {
  const steward = useSteward();
  const apps = useQuery({
    queryKey: ["apps"],
    queryFn: async () => variant(variant(await steward.readSite({ apps: "list" }), "apps"), "apps"),
    refetchInterval: REFRESH_MS,
  });
  return (
    <Page title="Apps" note="JavaScript that the replicas run, and vote on." actions={<Deploy />}>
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
      <Deploy place={app.place} /> <RollBack app={app} /> <SetSecret app={app} /> <Remove app={app} />
    </>
  );
  return (
    <Table
      label="Apps"
      rows={apps}
      keyOf={({ place }) => nameOf(place)}
      empty="No app is mounted."
      columns={[
        ["Path", ({ place }) => <span className="mono">{nameOf(place)}</span>],
        ["Version", ({ live }) => count(live.number), "number"],
        ["Deployed", ({ live }) => (live.deployed > 0 ? moment(live.deployed) : NONE)],
        ["Keys", ({ keys }) => count(keys), "number"],
        ["Data", ({ data_bytes }) => size(data_bytes), "number"],
        ["Secrets", ({ secrets }) => secrets.join(", ") || NONE, "wide"],
        ["Actions", actions, "actions"],
      ]}
    />
  );
}
