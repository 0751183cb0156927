import { useQuery } from "@tanstack/react-query";
import type { ReactElement } from "react";
import { useSearchParams } from "wouter";

import { useCluster } from "../../cluster/cluster";
import { POLL_MS } from "../../cluster/poll-interval";
import { useAdminClient } from "../../session/session";
import { Card } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { Empty } from "../../ui/notice";

export function Logs(): ReactElement {
  const [admin, { members }, [search, setSearch]] = [useAdminClient(), useCluster(), useSearchParams()];
  const [node, filter] = [search.get("node") ?? "0", search.get("filter") ?? ""];
  const key = members[Number(node)]?.key;
  const log = useQuery({
    queryKey: ["log", key],
    queryFn: async () => (await admin.getStatus(key ?? null)).agent.logs(admin.signer),
    refetchInterval: POLL_MS,
  });
  const actions = (
    <>
      <input
        type="search"
        aria-label="Filter"
        placeholder="Filter"
        value={filter}
        onChange={(event) => setSearch({ node, filter: event.target.value }, { replace: true })}
      />
      <select aria-label="Node" value={node} onChange={(event) => setSearch({ node: event.target.value, filter })}>
        {members.map(({ id }) => (
          <option key={id} value={id}>
            Node {id}
          </option>
        ))}
      </select>
    </>
  );
  const show = (all: string[]): ReactElement => {
    const lines = all.filter((line) => line.toLowerCase().includes(filter.toLowerCase())).toReversed();
    if (lines.length === 0) return <Empty>No line matches.</Empty>;
    return (
      <div className="log" role="group" aria-label="Log lines" tabIndex={0}>
        {lines.map((line, index) => (
          <div key={index} className={/^\S+ +(ERROR|WARN) /.exec(line)?.[1]?.toLowerCase()}>
            {line}
          </div>
        ))}
      </div>
    );
  };
  return (
    <Card title="Logs" note="The last 1,000 lines since its agent started, newest first." actions={actions}>
      <Loaded key={key} query={log}>
        {show}
      </Loaded>
    </Card>
  );
}
