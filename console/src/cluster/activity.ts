// Time series of the nodes' counters, converted to the browser's clock.

import type { Activity, Sample } from "../api/types";
import { variant } from "../api/variant";
import { type QueryState } from "../ui";
import { useCluster } from "./cluster";
import { POLL_MS } from "./poll-interval";
import { combineResults, usePollEachNode } from "./queries";

const RETENTION_MS = 15 * 60_000;
/** A sample that is older than this is ignored. */
const SAMPLE_AGE_MAX_MS = 3 * POLL_MS;

export interface History extends Activity {
  incarnation: string;
  /** How far the browser's clock is ahead of the node's. */
  skew: number;
}

export type Histories = (History | undefined)[];

/** Two samples from the same incarnation of a node. */
export type Interval = [before: Sample, after: Sample];

export interface Timeline {
  times: number[];
  /** Indexed by time, then by node id. */
  intervals: (Interval | null)[][];
}

export function useActivity(): QueryState<Histories> {
  const { signer } = useCluster().admin;
  const each = usePollEachNode<History>("activity", async ({ agent }, earlier) => {
    const same = earlier?.incarnation === agent.incarnation ? earlier : undefined;
    const after = same?.samples.at(-1)?.number ?? 0;
    const activity = variant(await agent.signAndSend(signer, { activity: { after } }, 5000), "activity");
    const skew = same?.skew ?? Date.now() - (activity.samples.at(-1)?.time ?? Date.now()) - POLL_MS / 2;
    const added = activity.samples.map((sample) => ({ ...sample, time: sample.time + skew }));
    const samples = [...(earlier?.samples ?? []), ...added].filter(({ time }) => time > Date.now() - RETENTION_MS);
    return { ...activity, samples, skew, incarnation: agent.incarnation };
  });
  return combineResults(each);
}

/** `span` is the number of samples that each interval covers. */
export function timelineOf(histories: Histories, span = 1): Timeline {
  const all = histories.flatMap((history) => history?.samples.map(({ time }) => time) ?? []);
  const [first, last] = [Math.min(...all), Math.max(...all)];
  const length = all.length === 0 ? 0 : Math.floor(Math.min(last - first, RETENTION_MS) / POLL_MS);
  const times = Array.from({ length }, (_, index) => last - (length - 1 - index) * POLL_MS);
  const intervalAt = (samples: Sample[], time: number): Interval | null => {
    const index = samples.findLastIndex((sample) => sample.time <= time);
    const after = samples[index];
    const back = Math.min(span, index, (after?.number ?? 0) - 1);
    const before = samples[index - back];
    const isContiguous = before && after && back > 0 && before.number === after.number - back;
    return isContiguous && time - after.time < SAMPLE_AGE_MAX_MS ? [before, after] : null;
  };
  return { times, intervals: times.map((time) => histories.map((one) => intervalAt(one?.samples ?? [], time))) };
}

/** A counter's increase per second, summed over all nodes. */
export function rates({ intervals }: Timeline, countOf: (sample: Sample) => number): (number | null)[] {
  return intervals.map((nodes) => {
    const each = nodes.flatMap((one) =>
      one ? [(1000 * (countOf(one[1]) - countOf(one[0]))) / Math.max(1, one[1].time - one[0].time)] : [],
    );
    return each.length > 0 ? sum(each) : null;
  });
}

/** A latency quantile in milliseconds, estimated from the histogram buckets. */
export function latencies({ intervals }: Timeline, boundsUs: number[], quantile: number): (number | null)[] {
  const bounds = [0, ...boundsUs.map((bound) => bound / 1000)];
  return intervals.map((nodes) => {
    const increase = ([before, after]: Interval, bucket: number): number =>
      (after.traffic.latencies[bucket] ?? 0) - (before.traffic.latencies[bucket] ?? 0);
    const counts = bounds.map((_, bucket) => sum(nodes.map((one) => (one ? increase(one, bucket) : 0))));
    let rest = quantile * sum(counts);
    for (const [bucket, count] of counts.entries()) {
      const low = bounds[bucket] ?? 0;
      if (count > 0 && rest <= count) return low + (((bounds[bucket + 1] ?? low) - low) * rest) / count;
      rest -= count;
    }
    return null;
  });
}

export function missesOf(sample: Sample): number {
  return sum(Object.values(sample.misses));
}

/** Cache hits as a percentage of all reads. */
export function hitRates(timeline: Timeline): (number | null)[] {
  const reads = rates(timeline, (sample) => sample.hits + sample.bypassed + missesOf(sample));
  return rates(timeline, (sample) => sample.hits).map((hits, index) => {
    const all = reads[index];
    return hits !== null && all ? (100 * hits) / all : null;
  });
}

export function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}
