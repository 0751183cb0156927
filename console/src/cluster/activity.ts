// The nodes' counts over time, on the browser's clock.

import type { Activity, Sample } from "../api/types";
import { variant } from "../api/types";
import { useSteward } from "../session/session";
import type { Fetched } from "../ui/loaded";
import { together, useFromEach } from "./cluster";
import { POLL_MS } from "./pace";

const KEPT_MS = 15 * 60_000;
/** A node whose last sample is older adds nothing. */
const LATE_MS = 3 * POLL_MS;

export interface History extends Activity {
  incarnation: string;
  /** How far the browser's clock is ahead of the node's. */
  skew: number;
}

export type Histories = (History | undefined)[];

/** Two samples of one start of one node. */
export type Interval = [before: Sample, after: Sample];

export interface Timeline {
  times: number[];
  /** At each time, by node. */
  intervals: (Interval | null)[][];
}

export function useActivity(): Fetched<Histories> {
  const { signer } = useSteward();
  const each = useFromEach<History>("activity", async ({ agent }, earlier) => {
    const same = earlier?.incarnation === agent.incarnation ? earlier : undefined;
    const after = same?.samples.at(-1)?.number ?? 0;
    const activity = variant(await agent.ask(signer, { activity: { after } }, 5000), "activity");
    const skew = same?.skew ?? Date.now() - (activity.samples.at(-1)?.time ?? Date.now()) - POLL_MS / 2;
    const added = activity.samples.map((sample) => ({ ...sample, time: sample.time + skew }));
    const samples = [...(earlier?.samples ?? []), ...added].filter(({ time }) => time > Date.now() - KEPT_MS);
    return { ...activity, samples, skew, incarnation: agent.incarnation };
  });
  return together(each);
}

/** Each interval reaches back over so many samples. */
export function timelineOf(histories: Histories, span = 1): Timeline {
  const all = histories.flatMap((history) => history?.samples.map(({ time }) => time) ?? []);
  const [first, last] = [Math.min(...all), Math.max(...all)];
  const length = all.length === 0 ? 0 : Math.floor(Math.min(last - first, KEPT_MS) / POLL_MS);
  const times = Array.from({ length }, (_, index) => last - (length - 1 - index) * POLL_MS);
  const intervalAt = (samples: Sample[], time: number): Interval | null => {
    const index = samples.findLastIndex((sample) => sample.time <= time);
    const after = samples[index];
    const back = Math.min(span, index, (after?.number ?? 0) - 1);
    const before = samples[index - back];
    const isWhole = before && after && back > 0 && before.number === after.number - back;
    return isWhole && time - after.time < LATE_MS ? [before, after] : null;
  };
  return { times, intervals: times.map((time) => histories.map((one) => intervalAt(one?.samples ?? [], time))) };
}

/** How fast a count grows on all nodes together, in a second. */
export function rates({ intervals }: Timeline, countOf: (sample: Sample) => number): (number | null)[] {
  return intervals.map((nodes) => {
    const each = nodes.flatMap((one) =>
      one ? [(1000 * (countOf(one[1]) - countOf(one[0]))) / Math.max(1, one[1].time - one[0].time)] : [],
    );
    return each.length > 0 ? sum(each) : null;
  });
}

/** In milliseconds, estimated from the buckets. */
export function latencies({ intervals }: Timeline, boundsUs: number[], share: number): (number | null)[] {
  const bounds = [0, ...boundsUs.map((bound) => bound / 1000)];
  return intervals.map((nodes) => {
    const counts = bounds.map((_, bucket) =>
      sum(
        nodes.map((one) =>
          one ? (one[1].traffic.latencies[bucket] ?? 0) - (one[0].traffic.latencies[bucket] ?? 0) : 0,
        ),
      ),
    );
    let rest = share * sum(counts);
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

/** Of all reads, in percent. */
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
