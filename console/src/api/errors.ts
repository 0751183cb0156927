// Error types, and the messages that are shown for them.

import type { RefusalKind } from "./types";

export const NOT_AN_ADMINISTRATOR = "This key does not belong to an administrator of this cluster.";

/** An authenticated refusal from a node. After any other error, the outcome of a command is unknown. */
export class CommandRefusedError extends Error {
  constructor(
    readonly kind: RefusalKind,
    reason: string,
  ) {
    super(reason);
  }
}

/** An unauthenticated HTTP error from an agent or from nginx. */
export class HttpError extends Error {
  constructor(
    readonly status: number,
    body: unknown,
  ) {
    const message = typeof body === "object" && body !== null && "error" in body ? body.error : null;
    const fallback =
      status >= 502
        ? "the agent does not answer"
        : `the server returned HTTP ${status}; is that the address of a console?`;
    super(typeof message === "string" ? message : fallback);
  }
}

export function refusalKind(error: unknown): RefusalKind | null {
  return error instanceof CommandRefusedError ? error.kind : null;
}

/** Whether the command was certainly not executed, and a retry would be refused too. */
export function isFinal(error: unknown): boolean {
  return refusalKind(error) === "invalid" || refusalKind(error) === "forbidden";
}

export function errorMessage(error: unknown): string {
  if (error instanceof DOMException && error.name === "TimeoutError") return "The request timed out.";
  if (error instanceof TypeError && /fetch|network|load failed/i.test(error.message)) {
    return "The server of this console cannot be reached.";
  }
  return toSentence(error instanceof Error ? error.message : String(error));
}

export function toSentence(text: string): string {
  const capitalized = text.startsWith("https:") ? text : text.charAt(0).toUpperCase() + text.slice(1);
  return /[.?!]$/.test(capitalized) ? capitalized : `${capitalized}.`;
}
