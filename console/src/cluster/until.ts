import { Failure, isFinal } from "../api/errors";

const PAUSE_MS = 500;
const PAUSE_MS_MAX = 5_000;
const PERSIST_MS = 120_000;
/** For enclaves to start, and a new node to fetch a large state. */
export const SETTLE_MS = 600_000;

/** Tries until it gives something. Only a final refusal ends that early. */
export async function until<T>(
  attempt: () => Promise<T | null | undefined | false>,
  patienceMs: number,
  complaint: string,
): Promise<T> {
  for (const end = Date.now() + patienceMs; Date.now() < end;) {
    const start = Date.now();
    const result = await attempt().catch((error: unknown) => {
      if (isFinal(error)) throw error;
    });
    if (result) return result;
    await pauseAfter(start);
  }
  throw new Error(complaint);
}

/** Outlasts a node that is slow for a while, so the attempt must be safe to repeat. A rejection ends it at once. */
export async function persist<T>(attempt: () => Promise<T>): Promise<T> {
  for (let end: number | undefined; ;) {
    const start = Date.now();
    try {
      return await attempt();
    } catch (error) {
      // From the first failure, or a long upload would get no second attempt.
      end ??= Date.now() + PERSIST_MS;
      const isRejected = error instanceof Failure && error.status < 502 && error.status !== 410;
      if (isRejected || isFinal(error) || Date.now() > end) throw error;
    }
    await pauseAfter(start);
  }
}

/** Longer after a slow attempt, to leave slow nodes time for their work. */
function pauseAfter(start: number): Promise<void> {
  const ms = Math.min(PAUSE_MS_MAX, Math.max(PAUSE_MS, 2 * (Date.now() - start)));
  return new Promise((resolve) => setTimeout(resolve, ms));
}
