// Client for the server of this console, which relays requests to other nodes and appraises their evidence.

import createClient from "openapi-fetch";

import type { Signer } from "../crypto/keys";
import { Agent, type Api, fetchLimited, originApi, responseData } from "./agent";
import type { Appraisal, NodeInfo, Paths, Policy } from "./types";
import { toWire } from "./wire-names";

export const OPEN_POLICY: Policy = {
  signers: [],
  version_min: 0,
  measurements: [],
  tcb_statuses: [],
  advisories: null,
};

export interface AppraisedAgent {
  agent: Agent;
  appraisal: Appraisal;
}

export class ConsoleServer {
  private ticket: Promise<string> | null = null;

  constructor(private readonly signer: Signer) {}

  /** `console` is the URL of an agent, or null for the node that serves this console. */
  connect(console: string | null): Promise<Agent> {
    if (console === null) return Agent.connect(originApi);
    return Agent.connect(this.client(`/api/relay/${encodeURIComponent(new URL(console).host)}`));
  }

  /** Connects, and verifies that the node signed its evidence, so that commands can be encrypted for it. */
  async connectVerified(console: string | null, policy = OPEN_POLICY): Promise<AppraisedAgent> {
    const agent = await this.connect(console);
    const appraisal = await this.appraise(agent.info, policy);
    if (appraisal.forgery) throw new Error(appraisal.forgery);
    return { agent, appraisal };
  }

  appraise(node: NodeInfo, policy: Policy): Promise<Appraisal> {
    const signal = AbortSignal.timeout(10_000);
    return responseData(this.client("").POST("/api/appraisals", { body: { node: toWire(node), policy }, signal }));
  }

  private client(baseUrl: string): Api {
    return createClient<Paths>({ baseUrl, fetch: (request) => this.fetch(request) });
  }

  private async fetch(request: Request, mayRenew = true): Promise<Response> {
    const ticket = (this.ticket ??= Agent.connect(originApi).then((originNode) => originNode.openSession(this.signer)));
    const forget = (): void => {
      if (this.ticket === ticket) this.ticket = null;
    };
    ticket.catch(forget);
    request.headers.set("Authorization", `Bearer ${await ticket}`);
    const response = await fetchLimited(mayRenew ? request.clone() : request);
    if (response.status !== 401 || !mayRenew) return response;
    forget();
    return this.fetch(request, false);
  }
}
