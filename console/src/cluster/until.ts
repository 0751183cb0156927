import { isFinal } from "../api/errors";

const PAUSE_MS = 500;
/** For enclaves to start, and a new node to fetch a large state. */
export const SETTLE_MS = 600_000;

/** Tries until it gives something. Only a final refusal ends that early. */
export async function until<T>(
  attempt: () => Promise<T | null | undefined | false>,
  patienceMs: number,
  complaint: string,
): Promise<T> {
  for (const end = Date.now() + patienceMs; Date.now() < end;) {
    const result = await attempt().catch((error: unknown) => {
      if (isFinal(error)) throw error;
    });
    if (result) return result;
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
  throw new Error(complaint);
}
