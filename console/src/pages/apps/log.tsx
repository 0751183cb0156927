import type { ReactElement } from "react";
import { useSearchParams } from "wouter";

import { type AppLogLine, variant } from "../../api/types";
import { together, useFromEach } from "../../cluster/cluster";
import { useSteward } from "../../session/session";
import { moment } from "../../ui/format";
import { Card } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { Empty } from "../../ui/notice";
import { nameOf } from "./changes";

const LINES_MAX = 1000;
const STYLES = { info: undefined, warning: "warn", error: "error" };

export function AppLog(): ReactElement {
  const [steward, [search, setSearch]] = [useSteward(), useSearchParams()];
  const filter = search.get("filter") ?? "";
  const logs = useFromEach<AppLogLine[]>("app log", async ({ agent }, earlier = []) => {
    const logs = { after: earlier.at(-1)?.number ?? 0, place: null };
    const outcome = variant(await agent.ask(steward.signer, { site: { apps: { logs } } }), "site");
    return [...earlier, ...variant(variant(outcome, "apps"), "logs")].slice(-LINES_MAX);
  });
  const show = (byNode: (AppLogLine[] | undefined)[]): ReactElement => {
    const lines = byNode
      .flatMap((lines = [], node) => lines.map((line) => ({ ...line, words: inWords(line, node) })))
      .filter(({ words }) => words.toLowerCase().includes(filter.toLowerCase()))
      .toSorted((one, other) => one.time.localeCompare(other.time))
      .toReversed();
    if (lines.length === 0) return <Empty>{filter ? "No line matches." : "No app has logged anything."}</Empty>;
    return (
      <div className="log" role="group" aria-label="Log lines" tabIndex={0}>
        {lines.slice(0, LINES_MAX).map(({ severity, words }, index) => (
          <div key={index} className={STYLES[severity]}>
            {words}
          </div>
        ))}
      </div>
    );
  };
  const actions = (
    <input
      type="search"
      aria-label="Filter"
      placeholder="Filter"
      value={filter}
      onChange={(event) => setSearch({ filter: event.target.value }, { replace: true })}
    />
  );
  return (
    <Card title="Logs" note="What apps logged and threw since each node started, the latest first." actions={actions}>
      <Loaded query={together(logs)}>{show}</Loaded>
    </Card>
  );
}

function inWords({ time, place, severity, request, text }: AppLogLine, node: number): string {
  return `${moment(time)} node ${node} ${nameOf(place)} ${severity} [${request}] ${text.replaceAll("\n", "\n  ")}`;
}
