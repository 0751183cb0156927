// An administrator's hold on a cluster: commands go through whichever node answers.

import type { Signer } from "../crypto/keys";
import type { Agent } from "./agent";
import { HttpError, errorMessage, isFinal, refusalKind } from "./errors";
import { type AppraisedAgent, ConsoleServer } from "./server";
import {
  type Action,
  type ClusterStatus,
  type NodeStatus,
  type Outcome,
  type Policy,
  type SignedCommand,
  type SiteCommand,
  type SiteOutcome,
  variant,
} from "./types";

const ATTEMPTS = 4;
const CONTACT_MS = 60_000;
const SHUN_MS = 10 * 60_000;
const STATUS_MS = 6_000;
const UNKNOWN = "The command may or may not have been carried out; the audit log shows which.";

/** A member's own view, and its appraisal by the policy in force. */
export interface NodeReport extends AppraisedAgent {
  node: NodeStatus;
  cluster: ClusterStatus;
}

export function isVoting({ node }: NodeReport): boolean {
  return node.phase === "voting" && !node.disk_error;
}

export class AdminClient {
  readonly server: ConsoleServer;
  /** The status that has seen the most. */
  latestStatus: ClusterStatus | null = null;
  private readonly shunnedUntil = new Map<string, number>();
  private originKey: string | null = null;
  private readonly contacts = new Map<
    string | null,
    AppraisedAgent & { pollUntil: number; policySerial: number | undefined }
  >();

  constructor(readonly signer: Signer) {
    this.server = new ConsoleServer(signer);
  }

  /** At the member with that key, or else at the one that serves this console. */
  async getStatus(key: string | null, fresh = false, mayRetry = true): Promise<NodeReport> {
    try {
      const contact = await this.contact(key);
      const { node, cluster } = variant(
        await contact.agent.signAndSend(this.signer, { status: { fresh } }, STATUS_MS),
        "status",
      );
      if (!node || !cluster) throw new Error("it is no member of the cluster");
      this.learn(cluster);
      return { ...contact, node, cluster };
    } catch (error) {
      if (refusalKind(error) !== "unavailable") this.contacts.delete(key);
      if (mayRetry && error instanceof HttpError && error.status === 410) return this.getStatus(key, fresh, false);
      throw error;
    }
  }

  /** What each node says, by its id, with or without a quorum. */
  async getAllStatuses(): Promise<(NodeReport | null)[]> {
    return Promise.all((await this.members()).map((key) => this.getStatus(key).catch(() => null)));
  }

  /** The voted status, from the first node that has it. A secret goes only to one that meets the policy. */
  async getVotedStatus(isForSecret = false): Promise<NodeReport> {
    const getStatus = async (key: string): Promise<NodeReport> => {
      const report = await this.getStatus(key, true);
      if (isForSecret && report.appraisal.refusal) {
        throw new Error(`node ${report.node.node} is not to be trusted with a secret: ${report.appraisal.refusal}`);
      }
      return report;
    };
    const members = await this.members();
    const willing = members.filter((key) => Date.now() > (this.shunnedUntil.get(key) ?? 0));
    const errors: unknown[] = [];
    for (const keys of [willing, members.filter((key) => !willing.includes(key))]) {
      try {
        return await Promise.any(keys.map(getStatus));
      } catch (all) {
        errors.push(...((all as AggregateError).errors as unknown[]));
      }
    }
    // A node's own word says more than another's silence.
    throw errors.find((error) => refusalKind(error) !== null) ?? errors[0];
  }

  /** A host could answer every status first, and withhold all else. So others are asked before it for a while. */
  avoidAfter({ key }: Agent, error: unknown): void {
    if (refusalKind(error) === null) this.shunnedUntil.set(key, Date.now() + SHUN_MS);
  }

  /** For what needs a quorum and takes no serial. */
  async read(action: Action): Promise<Outcome> {
    const { agent } = await this.getVotedStatus();
    return agent.signAndSend(this.signer, action).catch((error: unknown) => {
      this.avoidAfter(agent, error);
      throw error;
    });
  }

  async readSite(command: SiteCommand): Promise<SiteOutcome> {
    return variant(await this.read({ site: command }), "site");
  }

  async changeSite(command: SiteCommand, isForSecret = false): Promise<SiteOutcome> {
    return variant((await this.change({ site: command }, isForSecret)).outcome, "site");
  }

  /** A function is asked again if another command comes first. */
  async change(
    decision: Action | ((report: NodeReport) => Action),
    isForSecret = false,
  ): Promise<{ outcome: Outcome; agent: Agent }> {
    // It may have been carried out, so it is sent again as it is.
    let unanswered: SignedCommand | null = null;
    let failure: unknown;
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const report = await this.getVotedStatus(isForSecret).catch((error: unknown) => {
        throw unanswered ? new Error(`${errorMessage(error)} ${UNKNOWN}`) : error;
      });
      const signed: SignedCommand =
        unanswered ?? (await this.sign(report.cluster, typeof decision === "function" ? decision(report) : decision));
      try {
        return { outcome: await report.agent.send(signed), agent: report.agent };
      } catch (error) {
        failure = error;
        this.avoidAfter(report.agent, error);
      }
      const kind = refusalKind(failure);
      if (kind === "repeated") return { outcome: "done", agent: report.agent };
      if (kind === "unavailable" || kind === null) unanswered = signed;
      else if (kind !== "outdated" || unanswered) break;
    }
    throw unanswered && !isFinal(failure) ? new Error(`${errorMessage(failure)} ${UNKNOWN}`) : failure;
  }

  /** Brings it to each of these nodes, and needs no quorum. They pass it on. */
  async broadcast(reports: NodeReport[], action: Action): Promise<void> {
    const latest = reports.map(({ cluster }) => cluster).toSorted((a, b) => b.serial - a.serial)[0];
    if (!latest) throw new Error("No node answers.");
    const signed = await this.sign(latest, action);
    const unlessPassedOn = (error: unknown): void => {
      if (refusalKind(error) !== "repeated") throw error;
    };
    await Promise.all(reports.map(({ agent }) => agent.send(signed).catch(unlessPassedOn)));
  }

  /** As the command that follows that status. */
  sign({ id, serial }: ClusterStatus, action: Action): Promise<SignedCommand> {
    return this.signer.sign({ cluster: id, serial: serial + 1, action });
  }

  private async members(): Promise<string[]> {
    return (this.latestStatus ?? (await this.getStatus(null)).cluster).nodes;
  }

  private learn(status: ClusterStatus): void {
    const latestStatus = this.latestStatus ?? status;
    if (status.term > latestStatus.term || (status.term === latestStatus.term && status.serial >= latestStatus.serial))
      this.latestStatus = status;
  }

  private async contact(key: string | null): Promise<AppraisedAgent> {
    const [kept, policy] = [this.contacts.get(key), this.latestStatus?.statutes.policy];
    if (kept && Date.now() < kept.pollUntil && kept.policySerial === policy?.serial) return kept;

    const { agent, appraisal } = await this.find(key, policy?.value);
    if (agent.info.standing !== "member") throw new Error(`it is ${agent.info.standing}, and no member`);
    if (this.latestStatus && agent.info.cluster !== this.latestStatus.id)
      throw new Error("it is a member of another cluster");
    this.contacts.set(key, { agent, appraisal, pollUntil: Date.now() + CONTACT_MS, policySerial: policy?.serial });
    return { agent, appraisal };
  }

  private async find(key: string | null, policy?: Policy): Promise<AppraisedAgent> {
    // Behind NAT a node may be unable to reach its own address.
    if (key === null || key === this.originKey) {
      const originNode = await this.server.connectVerified(null, policy);
      this.originKey = originNode.agent.key;
      if (key === null || key === originNode.agent.key) return originNode;
    }
    const console = this.latestStatus?.statutes.addresses.value[key]?.console;
    if (console === undefined) throw new Error("it has no address");
    const contact = await this.server.connectVerified(console, policy);
    if (contact.agent.key !== key) throw new Error(`another node answers at ${console}`);
    return contact;
  }
}
