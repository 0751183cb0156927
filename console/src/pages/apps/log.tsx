import type { ReactElement } from "react";
import { useSearchParams } from "wouter";

import { type AppLogLine, variant } from "../../api/types";
import { combineResults, usePollEachNode } from "../../cluster/cluster";
import { useAdminClient } from "../../session/session";
import { dateTime } from "../../ui/format";
import { Card } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { LogFilter, LogLines } from "../../ui/log";
import { nameOf } from "./changes";

const LINES_MAX = 1000;
const STYLES = { info: undefined, warning: "warn", error: "error" };

export function AppLog(): ReactElement {
  const [admin, [search, setSearch]] = [useAdminClient(), useSearchParams()];
  const filter = search.get("filter") ?? "";
  const logs = usePollEachNode<AppLogLine[]>("app log", async ({ agent }, earlier = []) => {
    const logs = { after: earlier.at(-1)?.number ?? 0, mount: null };
    const outcome = variant(await agent.signAndSend(admin.signer, { site: { apps: { logs } } }), "site");
    return [...earlier, ...variant(variant(outcome, "apps"), "logs")].slice(-LINES_MAX);
  });
  const show = (byNode: (AppLogLine[] | undefined)[]): ReactElement => {
    const lines = byNode
      .flatMap((lines = [], node) =>
        lines.map((line) => ({ ...line, text: formatLine(line, node), style: STYLES[line.severity] })),
      )
      .filter(({ text }) => text.toLowerCase().includes(filter.toLowerCase()))
      .toSorted((one, other) => one.time.localeCompare(other.time))
      .toReversed();
    return (
      <LogLines lines={lines.slice(0, LINES_MAX)} empty={filter ? "No line matches." : "No app has logged anything."} />
    );
  };
  const actions = <LogFilter value={filter} onChange={(filter) => setSearch({ filter }, { replace: true })} />;
  return (
    <Card
      title="Logs"
      note="The apps' log lines and exceptions since each node started, newest first."
      actions={actions}
    >
      <Loaded query={combineResults(logs)}>{show}</Loaded>
    </Card>
  );
}

function formatLine({ time, mount, severity, request, text }: AppLogLine, node: number): string {
  return `${dateTime(time)} node ${node} ${nameOf(mount)} ${severity} [${request}] ${text.replaceAll("\n", "\n  ")}`;
}
