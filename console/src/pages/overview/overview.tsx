import type { ReactElement } from "react";
import { Link } from "wouter";

import { type Histories, hitRates, latencies, rates, sum, timelineOf, useActivity } from "../../cluster/activity";
import { alarmsOf } from "../../cluster/alarms";
import { type Cluster, type Member, useCluster } from "../../cluster/cluster";
import { NodeState } from "../../cluster/node-state";
import {
  Card,
  ChartCard,
  COLOURS,
  count,
  duration,
  Empty,
  ExternalLink,
  Hex,
  Loaded,
  NONE,
  Page,
  percent,
  plural,
  Stats,
  Table,
  type Tone,
} from "../../ui";
import { Clients } from "./clients";
import { Storage } from "./storage";

/** The number of samples that a latency is estimated from. */
const LATENCY_SPAN = 5;

export function Overview(): ReactElement {
  const [cluster, activity] = [useCluster(), useActivity()];
  const [tone, headline, detail] = healthOf(cluster);
  return (
    <Page title="Overview">
      <div className={`health ${tone}`} role="status">
        <strong>{headline}</strong>
        <span>{detail}</span>
      </div>
      <Alarms />
      <NodesCard />
      <Loaded query={activity}>{(histories) => <Traffic histories={histories} />}</Loaded>
      <Storage />
    </Page>
  );
}

function healthOf({ disconnected, isServing, voters, members, quorum }: Cluster): [Tone, string, string] {
  if (disconnected)
    return ["neutral", "Unknown", "This console cannot reach any node. The cluster may still be serving."];
  if (isServing === null || members.some(({ live, isUnreachable }) => !live && !isUnreachable)) {
    return ["neutral", "Connecting to the nodes…", ""];
  }
  if (!isServing) return ["bad", "Not serving", "There is no quorum, so requests get 503."];
  const margin = voters.length - quorum;
  const tally = `${voters.length} of ${members.length} nodes are up; ${quorum} are needed.`;
  return margin > 0
    ? ["good", `Serving, and can lose ${plural(margin, "node")}`, tally]
    : ["warning", "Serving, but cannot lose another node", tally];
}

function Alarms(): ReactElement {
  const cluster = useCluster();
  const alarms = cluster.disconnected ? [] : alarmsOf(cluster);
  return (
    <Card title="Alarms">
      {alarms.length === 0 ? (
        <Empty>{cluster.disconnected ? "No node is reachable." : "Nothing needs attention."}</Empty>
      ) : (
        <ul className="alarms">
          {alarms.map(({ what, remedy, page, isCritical }) => (
            <li key={what} className={isCritical ? "bad" : "warning"}>
              <strong>{what}</strong>
              <span>
                {remedy.split("`").map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}{" "}
                {page && <Link href={page[0]}>{page[1]}</Link>}
              </span>
            </li>
          ))}
        </ul>
      )}
    </Card>
  );
}

function NodesCard(): ReactElement {
  const { members } = useCluster();
  const head = Math.max(...members.map(({ last }) => last?.node.executed ?? 0));
  const lag = ({ last }: Member): string => (last ? count(head - last.node.executed) : NONE);
  return (
    <Card title="Nodes">
      <Table
        label="Nodes"
        rows={members}
        isStale={({ live }) => !live}
        columns={[
          ["Node", ({ id }) => id],
          ["Role", (member) => <NodeState member={member} />],
          ["Epoch", ({ last }) => count(last?.node.epoch), "number"],
          ["View", ({ last }) => count(last?.node.view), "number"],
          ["Executed", ({ last }) => count(last?.node.executed), "number"],
          ["Lag", lag, "number"],
          ["Version", ({ last }) => last?.node.release.version ?? NONE],
          ["Key", ({ key }) => <Hex value={key} />],
          ["Endpoint", ({ addresses }) => <ExternalLink url={addresses.url} />],
        ]}
      />
      <p className="hint">
        Lag is in batches. The nodes are polled at different moments, which shows as lag under load.
      </p>
    </Card>
  );
}

function Traffic({ histories }: { histories: Histories }): ReactElement {
  const [timeline, smooth] = [timelineOf(histories), timelineOf(histories, LATENCY_SPAN)];
  const bounds = histories.find(Boolean)?.latency_bounds_us ?? [];
  const all = rates(timeline, ({ traffic }) => sum(traffic.responses));
  const failed = rates(timeline, ({ traffic }) => traffic.responses[4] ?? 0);
  const [median, slow] = [latencies(smooth, bounds, 0.5), latencies(smooth, bounds, 0.99)];
  return (
    <>
      <Stats
        items={{
          "Requests per second": count(all.at(-1)),
          "Latency, median": duration(median.at(-1)),
          "Latency, 99%": duration(slow.at(-1)),
          "Fast reads": percent(hitRates(timeline).at(-1)),
        }}
      />
      <div className="pair">
        <ChartCard
          title="Requests per second"
          note="All nodes together."
          times={timeline.times}
          format={count}
          series={[
            { label: "All", colour: COLOURS.blue, values: all, style: "filled" },
            { label: "5xx", colour: COLOURS.red, values: failed },
          ]}
        />
        <ChartCard
          title="Latency"
          note="Estimated from one request in 16, over 10 s."
          times={smooth.times}
          format={duration}
          series={[
            { label: "Median", colour: COLOURS.green, values: median },
            { label: "99%", colour: COLOURS.amber, values: slow },
          ]}
        />
      </div>
      <Clients histories={histories} />
    </>
  );
}
