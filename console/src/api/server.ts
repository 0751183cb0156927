// What the server of this console does for a signed-in administrator: it relays, and reads evidence.

import createClient from "openapi-fetch";

import type { Signer } from "../crypto/keys";
import { Agent, type Api, answerOf, homeApi } from "./agent";
import type { paths } from "./schema";
import type { Appraisal, NodeInfo, Policy } from "./types";

export const OPEN_POLICY: Policy = {
  signers: [],
  version_min: 0,
  measurements: [],
  tcb_statuses: [],
  advisories: null,
};

export interface Contact {
  agent: Agent;
  appraisal: Appraisal;
}

export class Server {
  private ticket: Promise<string> | null = null;

  constructor(private readonly signer: Signer) {}

  /** `console` is an agent's URL. Without one, it is the node that serves this console. */
  reach(console: string | null): Promise<Agent> {
    if (console === null) return Agent.reach(homeApi);
    return Agent.reach(this.client(`/api/relay/${encodeURIComponent(new URL(console).host)}`));
  }

  /** The same for a node that a command is to be encrypted for, so its evidence must be its own. */
  async meet(console: string | null, policy = OPEN_POLICY): Promise<Contact> {
    const agent = await this.reach(console);
    const appraisal = await this.appraise(agent.info, policy);
    if (appraisal.forgery) throw new Error(appraisal.forgery);
    return { agent, appraisal };
  }

  appraise(node: NodeInfo, policy: Policy): Promise<Appraisal> {
    const signal = AbortSignal.timeout(10_000);
    return answerOf(this.client("").POST("/api/appraisals", { body: { node, policy }, signal }));
  }

  private client(baseUrl: string): Api {
    return createClient<paths>({ baseUrl, fetch: (request) => this.fetch(request) });
  }

  private async fetch(request: Request, mayRenew = true): Promise<Response> {
    const ticket = (this.ticket ??= Agent.reach(homeApi).then((home) => home.openSession(this.signer)));
    const forget = (): void => {
      if (this.ticket === ticket) this.ticket = null;
    };
    ticket.catch(forget);
    request.headers.set("Authorization", `Bearer ${await ticket}`);
    const response = await fetch(mayRenew ? request.clone() : request);
    if (response.status !== 401 || !mayRenew) return response;
    forget();
    return this.fetch(request, false);
  }
}
