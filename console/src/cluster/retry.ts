// Polling and retrying.

import { HttpError, isFinal } from "../api/errors";

const PAUSE_MS = 500;
const PAUSE_MS_MAX = 5_000;
const RETRY_TIMEOUT_MS = 120_000;
/** Long enough for enclaves to start, and for a new node to fetch a large state. */
export const STARTUP_TIMEOUT_MS = 600_000;

/** Repeats `attempt` until it returns a truthy value. Errors are ignored, except for a final refusal. */
export async function pollUntil<T>(
  attempt: () => Promise<T | null | undefined | false>,
  timeoutMs: number,
  timeoutMessage: string,
): Promise<T> {
  for (const end = Date.now() + timeoutMs; Date.now() < end;) {
    const start = Date.now();
    const result = await attempt().catch((error: unknown) => {
      if (isFinal(error)) throw error;
    });
    if (result) return result;
    await pauseAfter(start);
  }
  throw new Error(timeoutMessage);
}

/** Retries after temporary failures, so `attempt` must be idempotent. A rejection is thrown at once. */
export async function retry<T>(attempt: () => Promise<T>): Promise<T> {
  for (let end: number | undefined; ;) {
    const start = Date.now();
    try {
      return await attempt();
    } catch (error) {
      // The deadline counts from the first failure, so that a long upload gets a second attempt.
      end ??= Date.now() + RETRY_TIMEOUT_MS;
      const isRejected = error instanceof HttpError && error.status < 502 && error.status !== 410;
      if (isRejected || isFinal(error) || Date.now() > end) throw error;
    }
    await pauseAfter(start);
  }
}

/** Waits longer after a slow attempt, to reduce the load on slow nodes. */
function pauseAfter(start: number): Promise<void> {
  const ms = Math.min(PAUSE_MS_MAX, Math.max(PAUSE_MS, 2 * (Date.now() - start)));
  return new Promise((resolve) => setTimeout(resolve, ms));
}
