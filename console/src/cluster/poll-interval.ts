// Poll intervals. A slow query is polled less often, so that polling does not add to a node's load.

export const POLL_MS = 2000;
const POLL_MS_MAX = 15_000;
const INTERVAL_PER_LATENCY = 10;

const latenciesMs = new Map<string, number>();

/** Records how long a query took. Failures are not recorded, so a node's recovery is noticed quickly. */
export async function timed<T>(queryKey: readonly unknown[], answer: Promise<T>): Promise<T> {
  const start = performance.now();
  const result = await answer;
  latenciesMs.set(queryKey.join(), performance.now() - start);
  return result;
}

export function pollInterval({ queryKey }: { queryKey: readonly unknown[] }): number {
  const interval = INTERVAL_PER_LATENCY * (latenciesMs.get(queryKey.join()) ?? 0);
  return Math.min(POLL_MS_MAX, Math.max(POLL_MS, interval));
}
