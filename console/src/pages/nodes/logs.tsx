import type { ReactElement } from "react";
import { useSearchParams } from "wouter";

import { useCluster } from "../../cluster/cluster";
import { POLL_MS } from "../../cluster/poll-interval";
import { usePoll } from "../../cluster/queries";
import { InlineSelect, LogCard } from "../../ui";

export function Logs(): ReactElement {
  const { admin, members } = useCluster();
  const [search, setSearch] = useSearchParams();
  const [node, filter] = [search.get("node") ?? "0", search.get("filter") ?? ""];
  const key = members[Number(node)]?.key;
  const lines = usePoll(["log", key], POLL_MS, async () => {
    const texts = await (await admin.getStatus(key ?? null)).agent.logs(admin.signer);
    return texts.map((text) => ({ text, style: /^\S+ +(ERROR|WARN) /.exec(text)?.[1]?.toLowerCase() }));
  });
  const options = members.map(({ id }): [string, string] => [String(id), `Node ${id}`]);
  const select = (
    <InlineSelect label="Node" options={options} value={node} onChange={(node) => setSearch({ node, filter })} />
  );
  const note = "The last 1,000 lines since its agent started, newest first.";
  return <LogCard note={note} lines={lines} source={key} actions={select} />;
}
