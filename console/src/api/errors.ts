// What can go wrong, and the one place where it is put in words.

import type { RefusalKind } from "./types";

/** A node's own word. After any other error the outcome of a command is unknown. */
export class Refusal extends Error {
  constructor(
    readonly kind: RefusalKind,
    reason: string,
  ) {
    super(reason);
  }
}

/** An answer from an agent or from nginx. */
export class Failure extends Error {
  constructor(
    readonly status: number,
    body: unknown,
  ) {
    const said = typeof body === "object" && body !== null && "error" in body ? body.error : null;
    const silence = status >= 502 ? "the agent does not answer" : `it answers ${status}; is that a console's address?`;
    super(typeof said === "string" ? said : silence);
  }
}

export function kindOf(error: unknown): RefusalKind | null {
  return error instanceof Refusal ? error.kind : null;
}

/** Whether the command has certainly not been carried out, and would not be if it were sent again. */
export function isFinal(error: unknown): boolean {
  return kindOf(error) === "invalid" || kindOf(error) === "forbidden";
}

export function inWords(error: unknown): string {
  if (error instanceof DOMException && error.name === "TimeoutError") return "It does not answer in time.";
  if (error instanceof TypeError && /fetch|network|load failed/i.test(error.message)) {
    return "The server of this console cannot be reached.";
  }
  return sentence(error instanceof Error ? error.message : String(error));
}

export function sentence(text: string): string {
  const begun = text.startsWith("https:") ? text : text.charAt(0).toUpperCase() + text.slice(1);
  return /[.?!]$/.test(begun) ? begun : `${begun}.`;
}
