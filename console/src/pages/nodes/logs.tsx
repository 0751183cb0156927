import { useQuery } from "@tanstack/react-query";
import type { ReactElement } from "react";
import { useSearchParams } from "wouter";

import { useCluster } from "../../cluster/cluster";
import { POLL_MS } from "../../cluster/poll-interval";
import { useAdminClient } from "../../session/session";
import { Card } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { LogFilter, LogLines } from "../../ui/log";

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
      <LogFilter value={filter} onChange={(filter) => setSearch({ node, filter }, { replace: true })} />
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
    const styled = lines.map((text) => ({ text, style: /^\S+ +(ERROR|WARN) /.exec(text)?.[1]?.toLowerCase() }));
    return <LogLines lines={styled} empty="No line matches." />;
  };
  return (
    <Card title="Logs" note="The last 1,000 lines since its agent started, newest first." actions={actions}>
      <Loaded key={key} query={log}>
        {show}
      </Loaded>
    </Card>
  );
}
