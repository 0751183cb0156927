import type { ReactElement } from "react";

import type { Sample } from "../../api/types";
import { type Histories, hitRates, rates, sum, timelineOf, useActivity } from "../../cluster/activity";
import { useCluster } from "../../cluster/cluster";
import { ChartCard, COLOURS, count, Loaded, Page, percent, type Series, Stats, TableCard, timeOfDay } from "../../ui";
import { MostMissed, NodesCard, ReadMode } from "./tables";
import { CacheSettings } from "./tuning";

const SWITCHES_SHOWN = 10;
const NODE_COLOURS = [COLOURS.blue, COLOURS.teal, COLOURS.pink, COLOURS.amber, COLOURS.green, COLOURS.violet];
const MISSES: [cause: string, label: string, colour: string][] = [
  ["cold", "Cold", COLOURS.blue],
  ["invalidated", "Invalidated", COLOURS.amber],
  ["evicted", "Evicted", COLOURS.violet],
  ["probe_timed_out", "Probe timed out", COLOURS.red],
  ["epoch_change", "Epoch change", COLOURS.pink],
];

interface Switch {
  node: number;
  time: number;
  isServing: boolean;
}

export function Cache(): ReactElement {
  return (
    <Page
      title="Cache"
      note="A fast read comes from a node's cache, once other nodes have confirmed that it is current."
    >
      <Loaded query={useActivity()}>{(histories) => <CacheMetrics histories={histories} />}</Loaded>
    </Page>
  );
}

function CacheMetrics({ histories }: { histories: Histories }): ReactElement {
  const { members } = useCluster();
  const live = histories.flatMap((history, id) => (history && members[id]?.live ? [history] : []));
  const [timeline, switches] = [timelineOf(histories), switchesOf(histories)];
  const latest = (value: (sample: Sample) => number | null | undefined, node?: number): (number | null)[] =>
    timeline.intervals.map((nodes) => {
      const interval = node === undefined ? nodes.find(Boolean) : nodes[node];
      return (interval && value(interval[1])) ?? null;
    });
  const hits = hitRates(timeline);
  const threshold = latest((sample) => sample.threshold_percent);
  const misses = histories.map((_, node): Series => {
    const colour = NODE_COLOURS[node] ?? COLOURS.grey;
    return { label: `Node ${node}`, colour, values: latest((sample) => sample.miss_percent, node) };
  });
  const marks = switches.map(({ time, isServing }) => ({ time, label: isServing ? "on" : "off" }));
  const suggestions = live.flatMap(({ cache }) => cache.suggested_threshold_percent ?? []);
  const suggested = suggestions.length > 0 ? Math.round(sum(suggestions) / suggestions.length) : null;
  const settings = live.find((history) => history.settings)?.settings;

  return (
    <>
      <Stats
        items={{
          "Hit rate": percent(hits.at(-1)),
          "Nodes with fast reads": `${live.filter(({ cache }) => cache.serving).length} of ${members.length}`,
          Threshold: percent(settings?.cache_threshold_percent),
          "Suggested threshold": percent(suggested),
        }}
      />
      <div className="pair">
        <ChartCard
          title="Miss rate"
          note="In auto mode, a node orders all reads while its miss rate is above the threshold."
          times={timeline.times}
          format={percent}
          max={100}
          marks={marks}
          series={[
            ...misses,
            { label: "Hits", colour: COLOURS.green, values: hits, style: "filled" },
            { label: "Threshold", colour: COLOURS.red, values: threshold, style: "dashed" },
          ]}
        />
        <ChartCard
          title="Reads per second"
          note="Hits, misses by their cause, and reads that bypassed the cache."
          times={timeline.times}
          format={count}
          marks={marks}
          series={[
            { label: "Hit", colour: COLOURS.green, values: rates(timeline, (one) => one.hits), style: "filled" },
            ...MISSES.map(([cause, label, colour]) => {
              const values = rates(timeline, (one) => new Map(Object.entries(one.misses)).get(cause) ?? 0);
              return { label, colour, values };
            }),
            { label: "Bypassed", colour: COLOURS.grey, values: rates(timeline, (one) => one.bypassed) },
          ]}
        />
      </div>
      <div className="pair">
        <CacheSettings settings={settings} suggested={suggested} />
        <TableCard
          title="Switches"
          rows={switches.toReversed().slice(0, SWITCHES_SHOWN)}
          keyOf={({ node, time }) => `${node}.${time}`}
          empty="No node has switched in the last 15 minutes."
          columns={[
            ["Time", ({ time }) => timeOfDay(time)],
            ["Node", ({ node }) => node],
            ["Switched to", ({ isServing }) => <ReadMode isServing={isServing} />],
          ]}
        />
      </div>
      <NodesCard histories={histories} />
      <MostMissed histories={histories} />
    </>
  );
}

function switchesOf(histories: Histories): Switch[] {
  const ofNode = (samples: Sample[], node: number): Switch[] =>
    samples
      // A node's first sample may be from before its cache has reported.
      .filter(
        ({ number, is_cache_serving }, index) =>
          number > 2 && samples[index - 1]?.is_cache_serving === !is_cache_serving,
      )
      .map(({ time, is_cache_serving }) => ({ node, time, isServing: is_cache_serving }));
  return histories.flatMap((history, node) => ofNode(history?.samples ?? [], node)).toSorted((a, b) => a.time - b.time);
}
