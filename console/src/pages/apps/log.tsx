import type { ReactElement } from "react";

import type { AppLogLine } from "../../api/types";
import { variant } from "../../api/variant";
import { useCluster } from "../../cluster/cluster";
import { combineResults, usePollEachNode } from "../../cluster/queries";
import { dateTime, LogCard, mapQuery } from "../../ui";
import { nameOf } from "./changes";

const LINES_MAX = 1000;
const STYLES = { info: undefined, warning: "warn", error: "error" };

export function AppLog(): ReactElement {
  const { admin } = useCluster();
  const logs = usePollEachNode<AppLogLine[]>("app log", async ({ agent }, earlier = []) => {
    const logs = { after: earlier.at(-1)?.number ?? 0, mount: null };
    const outcome = variant(await agent.signAndSend(admin.signer, { site: { apps: { logs } } }), "site");
    return [...earlier, ...variant(variant(outcome, "apps"), "logs")].slice(-LINES_MAX);
  });
  const lines = mapQuery(combineResults(logs), (byNode) =>
    byNode
      .flatMap((lines = [], node) =>
        lines.map((line) => ({ ...line, text: formatLine(line, node), style: STYLES[line.severity] })),
      )
      .toSorted((one, other) => one.time.localeCompare(other.time)),
  );
  const note = "The apps' log lines and exceptions since each node started, newest first.";
  return <LogCard note={note} lines={lines} empty="No app has logged anything." />;
}

function formatLine({ time, mount, severity, request, text }: AppLogLine, node: number): string {
  return `${dateTime(time)} node ${node} ${nameOf(mount)} ${severity} [${request}] ${text.replaceAll("\n", "\n  ")}`;
}
