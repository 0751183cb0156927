// How often a question is asked. One that is slow to answer is asked less often, or asking would slow it further.

export const POLL_MS = 2000;
const POLL_MS_MAX = 15_000;
const REST_PER_WORK = 10;

const answeredInMs = new Map<string, number>();

/** A failure does not count, so that a node's return is seen as soon as ever. */
export async function timed<T>(queryKey: readonly unknown[], answer: Promise<T>): Promise<T> {
  const start = performance.now();
  const result = await answer;
  answeredInMs.set(queryKey.join(), performance.now() - start);
  return result;
}

export function pace({ queryKey }: { queryKey: readonly unknown[] }): number {
  const rest = REST_PER_WORK * (answeredInMs.get(queryKey.join()) ?? 0);
  return Math.min(POLL_MS_MAX, Math.max(POLL_MS, rest));
}
