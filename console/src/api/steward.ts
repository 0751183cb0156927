// An administrator's hold on a cluster: commands go through whichever node answers.

import type { Signer } from "../crypto/keys";
import type { Agent } from "./agent";
import { Failure, inWords, isFinal, kindOf } from "./errors";
import { OPEN_POLICY, Server } from "./server";
import {
  type Action,
  type Appraisal,
  type ClusterStatus,
  type NodeStatus,
  type Outcome,
  type SignedCommand,
  type SiteCommand,
  type SiteOutcome,
  variant,
} from "./types";

const ATTEMPTS = 4;
const CONTACT_MS = 60_000;
const STATUS_MS = 6_000;
const UNKNOWN = "The command may or may not have been carried out; the audit log shows which.";

interface Contact {
  agent: Agent;
  /** By the policy in force. */
  appraisal: Appraisal;
}

/** A member's own view. */
export interface Sighting extends Contact {
  node: NodeStatus;
  cluster: ClusterStatus;
}

export function votes({ node }: Sighting): boolean {
  return node.phase === "voting" && !node.disk_error;
}

export class Steward {
  readonly server: Server;
  /** The status that has seen the most. */
  known: ClusterStatus | null = null;
  private homeKey: string | null = null;
  private readonly contacts = new Map<string | null, Contact & { until: number; policySerial: number | undefined }>();

  constructor(readonly signer: Signer) {
    this.server = new Server(signer);
  }

  /** At the member with that key, or else at the one that serves this console. */
  async look(key: string | null, fresh = false, mayRetry = true): Promise<Sighting> {
    try {
      const contact = await this.contact(key);
      const { node, cluster } = variant(
        await contact.agent.ask(this.signer, { status: { fresh } }, STATUS_MS),
        "status",
      );
      if (!node || !cluster) throw new Error("it is no member of the cluster");
      this.learn(cluster);
      return { ...contact, node, cluster };
    } catch (error) {
      if (kindOf(error) !== "unavailable") this.contacts.delete(key);
      if (mayRetry && error instanceof Failure && error.status === 410) return this.look(key, fresh, false);
      throw error;
    }
  }

  /** What each node says, by its id, with or without a quorum. */
  async survey(): Promise<(Sighting | null)[]> {
    return Promise.all((await this.members()).map((key) => this.look(key).catch(() => null)));
  }

  /** The voted status, from the first node that has it. A secret goes only to one that meets the policy. */
  async consult(isForSecret = false): Promise<Sighting> {
    const look = async (key: string): Promise<Sighting> => {
      const seen = await this.look(key, true);
      if (isForSecret && seen.appraisal.refusal) {
        throw new Error(`node ${seen.node.node} is not to be trusted with a secret: ${seen.appraisal.refusal}`);
      }
      return seen;
    };
    return Promise.any((await this.members()).map(look)).catch((all: unknown) => {
      const errors: unknown[] = all instanceof AggregateError ? all.errors : [all];
      // A node's own word says more than another's silence.
      throw errors.find((error) => kindOf(error) !== null) ?? errors[0];
    });
  }

  /** For what needs a quorum and takes no serial. */
  async read(action: Action): Promise<Outcome> {
    return (await this.consult()).agent.ask(this.signer, action);
  }

  async readSite(command: SiteCommand): Promise<SiteOutcome> {
    return variant(await this.read({ site: command }), "site");
  }

  async changeSite(command: SiteCommand, isForSecret = false): Promise<SiteOutcome> {
    return variant((await this.change({ site: command }, isForSecret)).outcome, "site");
  }

  /** A function is asked again if another command comes first. */
  async change(
    decision: Action | ((seen: Sighting) => Action),
    isForSecret = false,
  ): Promise<{ outcome: Outcome; agent: Agent }> {
    // It may have been carried out, so it is sent again as it is.
    let unanswered: SignedCommand | null = null;
    let failure: unknown;
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const seen = await this.consult(isForSecret).catch((error: unknown) => {
        throw unanswered ? new Error(`${inWords(error)} ${UNKNOWN}`) : error;
      });
      const signed: SignedCommand =
        unanswered ?? (await this.sign(seen.cluster, typeof decision === "function" ? decision(seen) : decision));
      try {
        return { outcome: await seen.agent.send(signed), agent: seen.agent };
      } catch (error) {
        failure = error;
      }
      const kind = kindOf(failure);
      if (kind === "repeated") return { outcome: "done", agent: seen.agent };
      if (kind === "unavailable" || kind === null) unanswered = signed;
      else if (kind !== "outdated" || unanswered) break;
    }
    throw unanswered && !isFinal(failure) ? new Error(`${inWords(failure)} ${UNKNOWN}`) : failure;
  }

  /** Brings it to each of these nodes, and needs no quorum. They pass it on. */
  async proclaim(sightings: Sighting[], action: Action): Promise<void> {
    const latest = sightings.map(({ cluster }) => cluster).toSorted((a, b) => b.serial - a.serial)[0];
    if (!latest) throw new Error("No node answers.");
    const signed = await this.sign(latest, action);
    await Promise.all(sightings.map(({ agent }) => agent.send(signed)));
  }

  /** As the command that follows that status. */
  sign({ id, serial }: ClusterStatus, action: Action): Promise<SignedCommand> {
    return this.signer.sign({ cluster: id, serial: serial + 1, action });
  }

  private async members(): Promise<string[]> {
    return (this.known ?? (await this.look(null)).cluster).nodes;
  }

  private learn(status: ClusterStatus): void {
    const known = this.known ?? status;
    if (status.term > known.term || (status.term === known.term && status.serial >= known.serial)) this.known = status;
  }

  private async contact(key: string | null): Promise<Contact> {
    const [kept, policy] = [this.contacts.get(key), this.known?.statutes.policy];
    if (kept && Date.now() < kept.until && kept.policySerial === policy?.serial) return kept;

    const agent = await this.find(key);
    const appraisal = await this.server.appraise(agent.info, policy?.value ?? OPEN_POLICY);
    if (appraisal.forgery) throw new Error(appraisal.forgery);
    if (agent.info.standing !== "member") throw new Error(`it is ${agent.info.standing}, and no member`);
    if (this.known && agent.info.cluster !== this.known.id) throw new Error("it is a member of another cluster");
    this.contacts.set(key, { agent, appraisal, until: Date.now() + CONTACT_MS, policySerial: policy?.serial });
    return { agent, appraisal };
  }

  private async find(key: string | null): Promise<Agent> {
    // Behind NAT a node may be unable to reach its own address.
    if (key === null || key === this.homeKey) {
      const home = await this.server.reach(null);
      this.homeKey = home.key;
      if (key === null || key === home.key) return home;
    }
    const console = this.known?.statutes.addresses.value[key]?.console;
    if (console === undefined) throw new Error("it has no address");
    const agent = await this.server.reach(console);
    if (agent.key !== key) throw new Error(`another node answers at ${console}`);
    return agent;
  }
}
