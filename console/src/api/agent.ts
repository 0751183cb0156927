// HTTP client for one node's agent. An instance is valid until the node restarts and gets a new exchange key.

import createClient, { type Client } from "openapi-fetch";

import { claimProof } from "../crypto/claims";
import type { Signer } from "../crypto/keys";
import { sealCommand } from "../crypto/sealed-command";
import { CommandRefusedError, HttpError } from "./errors";
import type { Action, Event, Machine, NodeInfo, Outcome, Paths, SignedCommand } from "./types";
import { variant } from "./variant";
import { fromWire, type Plain, toWire } from "./wire-names";

const SHORT_TIMEOUT_MS = 5_000;
const COMMAND_TIMEOUT_MS = 65_000;
const RESPONSE_BYTES_MAX = 8 * 1024 * 1024;
export const STATUS: Action = { status: { fresh: false } };

export type Api = Client<Paths>;
type Call<T> = Promise<{ data?: T; error?: unknown; response: Response }>;
type CommandRoute = "/api/commands" | "/api/sessions" | "/api/logs";

/** The agent of the node that serves this console. */
export const originApi: Api = createClient<Paths>({ fetch: fetchLimited });

/** Limits the size of every response but a backup, because a malicious host could send one without an end. */
export async function fetchLimited(request: Request): Promise<Response> {
  const response = await fetch(request);
  if (!response.body || response.status === 204 || (response.ok && request.url.includes("/api/backups/")))
    return response;
  let bytes = 0;
  const limit = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, controller) {
      bytes += chunk.length;
      if (bytes > RESPONSE_BYTES_MAX) throw new Error("The response is too large.");
      controller.enqueue(chunk);
    },
  });
  return new Response(response.body.pipeThrough(limit), response);
}

export async function responseData<T>(call: Call<T>): Promise<Plain<T>> {
  const { data, error, response } = await call;
  if (data === undefined) throw new HttpError(response.status, error);
  return fromWire<T>(data);
}

export class Agent {
  private constructor(
    private readonly api: Api,
    readonly info: NodeInfo,
  ) {}

  static async connect(api: Api): Promise<Agent> {
    const info = await responseData(api.GET("/api/node", { signal: AbortSignal.timeout(SHORT_TIMEOUT_MS) }));
    if (!("evidence" in info)) throw new Error("That address is not the console of a Troika node.");
    // The cast is needed because openapi-fetch widens a tuple in this type to an array.
    return new Agent(api, info as NodeInfo);
  }

  get key(): string {
    return this.info.evidence.identity.node_key;
  }

  get incarnation(): string {
    return this.info.evidence.identity.incarnation;
  }

  /** Both sides prove that they know the code, so this also authenticates the node. */
  async claim(code: string, administrator: string): Promise<void> {
    const body = { administrator, proof: await claimProof(code, administrator, this.key) };
    const { proof } = await responseData(this.api.POST("/api/claim", { body }));
    if (proof !== (await claimProof(code, this.key, administrator))) {
      throw new Error("That node could not prove that it knows the claim code.");
    }
  }

  /** Signs a command that needs no serial number. */
  sign(signer: Signer, action: Action): Promise<SignedCommand> {
    const hasCluster = this.info.membership === "member" || this.info.membership === "removed";
    return signer.sign({ cluster: hasCluster ? this.info.cluster : null, serial: 0, action: toWire(action) });
  }

  async signAndSend(signer: Signer, action: Action, timeoutMs = COMMAND_TIMEOUT_MS): Promise<Outcome> {
    return this.send(await this.sign(signer, action), timeoutMs);
  }

  send(command: SignedCommand, timeoutMs = COMMAND_TIMEOUT_MS): Promise<Outcome> {
    return this.post("/api/commands", command, timeoutMs);
  }

  async openSession(signer: Signer): Promise<string> {
    const command = await this.sign(signer, STATUS);
    return variant(await this.post("/api/sessions", command, SHORT_TIMEOUT_MS), "session").ticket;
  }

  async logs(signer: Signer): Promise<string[]> {
    return variant(await this.post("/api/logs", await this.sign(signer, STATUS), SHORT_TIMEOUT_MS), "logs");
  }

  events(): Promise<Event[]> {
    return responseData(this.api.GET("/api/events", { signal: AbortSignal.timeout(SHORT_TIMEOUT_MS) }));
  }

  backup(ticket: string): Promise<Blob> {
    return responseData(this.api.GET("/api/backups/{ticket}", { params: { path: { ticket } }, parseAs: "blob" }));
  }

  /** Null, unless the node is an appliance. */
  machine(): Promise<Machine | null> {
    return responseData(this.api.GET("/api/machine", { signal: AbortSignal.timeout(SHORT_TIMEOUT_MS) }));
  }

  async sendUpdate(ticket: string, file: Blob): Promise<void> {
    const body = { body: file, bodySerializer: () => file, headers: { "Content-Type": "application/octet-stream" } };
    await responseData(this.api.PUT("/api/updates/{ticket}", { params: { path: { ticket } }, ...body }));
  }

  async tryUpdate(ticket: string): Promise<void> {
    const signal = AbortSignal.timeout(COMMAND_TIMEOUT_MS);
    await responseData(this.api.POST("/api/updates/{ticket}", { params: { path: { ticket } }, signal }));
  }

  /** Encrypts the command and decrypts its outcome. A refusal is thrown. */
  private async post(route: CommandRoute, command: SignedCommand, timeoutMs: number): Promise<Outcome> {
    const { sealedCommand, openOutcome } = await sealCommand(this.info.evidence.identity.exchange_key, command);
    const signal = AbortSignal.timeout(timeoutMs);
    const { data, error, response } = await this.api.POST(route, { body: sealedCommand, signal });
    const answer: unknown = data ?? error;
    const body = typeof answer === "object" && answer !== null ? answer : {};
    // `troika console` is not a node, so it returns the ticket unencrypted.
    if (route === "/api/sessions" && response.ok && "ticket" in body)
      return { session: { ticket: String(body.ticket) } };
    if (!("sealed" in body)) throw new HttpError(response.status, answer);
    const opened = await openOutcome(String(body.sealed)).catch(() => {
      throw new Error("The response could not be authenticated as coming from that node.");
    });
    const outcome = fromWire(opened) as Outcome;
    if (outcome === "done" || !("refused" in outcome)) return outcome;
    throw new CommandRefusedError(outcome.refused.kind, outcome.refused.reason);
  }
}
