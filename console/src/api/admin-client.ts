// Sends an administrator's commands to a cluster, through whichever node answers.

import type { Signer } from "../crypto/keys";
import type { Agent } from "./agent";
import { errorMessage, HttpError, isFinal, refusalKind } from "./errors";
import { type AppraisedAgent, ConsoleServer } from "./server";
import type {
  Action,
  Addresses,
  ClusterStatus,
  NodeStatus,
  Outcome,
  Policy,
  SignedCommand,
  SiteCommand,
  SiteOutcome,
} from "./types";
import { type Contents, variant, type Variant } from "./variant";
import { toWire } from "./wire-names";

const ADDRESS_KINDS = ["console", "peer", "url"] as const;
const ATTEMPTS = 4;
const AGENT_CACHE_MS = 60_000;
const AVOID_MS = 10 * 60_000;
const STATUS_TIMEOUT_MS = 6_000;
/** Long enough for a view change. */
const QUORUM_TIMEOUT_MS = 6_000;
const PAUSE_MS = 250;
const OUTCOME_UNKNOWN = "The command may or may not have been executed; the audit log shows which.";

/** The status that one member reports, with the appraisal of its evidence. */
export interface NodeReport extends AppraisedAgent {
  node: NodeStatus;
  cluster: ClusterStatus;
}

interface CachedAgent extends AppraisedAgent {
  expires: number;
  policySerial: number | undefined;
}

export function isVoting({ node }: NodeReport): boolean {
  return node.phase === "voting" && !node.disk_error;
}

export class AdminClient {
  readonly server: ConsoleServer;
  /** The status with the highest term and serial that any node has reported. */
  latestStatus: ClusterStatus | null = null;
  private readonly avoidedUntil = new Map<string, number>();
  private originKey: string | null = null;
  private readonly agents = new Map<string | null, CachedAgent>();

  constructor(readonly signer: Signer) {
    this.server = new ConsoleServer(signer);
  }

  /** Asks the member with that key, or with null the one that serves this console. A `fresh` status needs a quorum. */
  async getStatus(key: string | null, fresh = false, mayRetry = true): Promise<NodeReport> {
    try {
      const { agent, appraisal } = await this.getAgent(key);
      const outcome = await agent.signAndSend(this.signer, { status: { fresh } }, STATUS_TIMEOUT_MS);
      const { node, cluster } = variant(outcome, "status");
      if (!node || !cluster) throw new Error("the node is not a member of the cluster");
      this.recordStatus(cluster);
      return { agent, appraisal, node, cluster };
    } catch (error) {
      if (refusalKind(error) !== "unavailable") this.agents.delete(key);
      // 410 means that the node has restarted, so the cached exchange key is outdated.
      if (mayRetry && error instanceof HttpError && error.status === 410) return this.getStatus(key, fresh, false);
      throw error;
    }
  }

  /** Each node's own status by node id, or null if it does not answer. Needs no quorum. */
  async getAllStatuses(): Promise<(NodeReport | null)[]> {
    const askAll = (keys: string[]): Promise<(NodeReport | null)[]> =>
      Promise.all(keys.map((key) => this.getStatus(key).catch(() => null)));
    const members = (): string =>
      JSON.stringify([this.latestStatus?.nodes, this.latestStatus?.access_config.addresses]);
    const keys = await this.memberKeys();
    const before = members();
    const reports = await askAll(keys);
    // The answers may have shown new members or addresses.
    return members() === before ? reports : askAll(await this.memberKeys());
  }

  /** Like `tryVotedStatus`, but retries for as long as a view change takes. */
  async getVotedStatus(isForSecret = false): Promise<NodeReport> {
    for (const deadline = Date.now() + QUORUM_TIMEOUT_MS; ;) {
      try {
        return await this.tryVotedStatus(isForSecret);
      } catch (error) {
        if (isFinal(error) || Date.now() >= deadline) throw error;
      }
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
  }

  /** The status that a quorum agrees on, from the first node to return it. For a secret, it must meet the policy. */
  async tryVotedStatus(isForSecret = false): Promise<NodeReport> {
    const ask = async (key: string): Promise<NodeReport> => {
      const report = await this.getStatus(key, true);
      if (!isForSecret) return report;
      // The cached appraisal may predate a change of the policy.
      const { refusal } = await this.server.appraise(report.agent.info, report.cluster.access_config.policy.value);
      if (refusal) throw new Error(`node ${report.node.node} cannot be trusted with a secret: ${refusal}`);
      return report;
    };
    const members = await this.memberKeys();
    const preferred = members.filter((key) => Date.now() > (this.avoidedUntil.get(key) ?? 0));
    const errors: unknown[] = [];
    for (const keys of [preferred, members.filter((key) => !preferred.includes(key))]) {
      try {
        return await Promise.any(keys.map(ask));
      } catch (all) {
        errors.push(...((all as AggregateError).errors as unknown[]));
      }
    }
    // A node's refusal is more informative than another node's timeout.
    throw errors.find((error) => refusalKind(error) !== null) ?? errors[0];
  }

  /**
   * A malicious host could be the first to answer every status request, and drop all other commands. So after a
   * command gets no authenticated response from a node, that node is used only if all others fail.
   */
  avoidAfter({ key }: Agent, error: unknown): void {
    if (refusalKind(error) === null) this.avoidedUntil.set(key, Date.now() + AVOID_MS);
  }

  /** Sends a command that needs a quorum but no serial, and returns the payload that has the tag `name`. */
  async read<Name extends Variant<Outcome>>(action: Action, name: Name): Promise<Contents<Outcome, Name>> {
    const { agent } = await this.getVotedStatus();
    const outcome = await agent.signAndSend(this.signer, action).catch((error: unknown) => {
      this.avoidAfter(agent, error);
      throw error;
    });
    return variant(outcome, name);
  }

  async readSite<Name extends Variant<SiteOutcome>>(
    site: SiteCommand,
    name: Name,
  ): Promise<Contents<SiteOutcome, Name>> {
    return variant(await this.read({ site }, "site"), name);
  }

  async changeSite(command: SiteCommand, isForSecret = false): Promise<SiteOutcome> {
    return variant((await this.change({ site: command }, isForSecret)).outcome, "site");
  }

  /** Sends a command with the next serial. If `action` is a function, it is called again when that serial is taken. */
  async change(
    action: Action | ((report: NodeReport) => Action),
    isForSecret = false,
  ): Promise<{ outcome: Outcome; agent: Agent }> {
    // A command without a response may have been executed, so it is resent unchanged.
    let unanswered: SignedCommand | null = null;
    let failure: unknown;
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const report = await this.getVotedStatus(isForSecret).catch((error: unknown) => {
        throw unanswered ? new Error(`${errorMessage(error)} ${OUTCOME_UNKNOWN}`) : error;
      });
      const signed: SignedCommand =
        unanswered ?? (await this.sign(report.cluster, typeof action === "function" ? action(report) : action));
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
    throw unanswered && !isFinal(failure) ? new Error(`${errorMessage(failure)} ${OUTCOME_UNKNOWN}`) : failure;
  }

  /** Sends a command directly to each of these nodes, which forward it to their peers. Needs no quorum. */
  async broadcast(reports: NodeReport[], action: Action): Promise<void> {
    const latest = reports.map(({ cluster }) => cluster).toSorted((a, b) => b.serial - a.serial)[0];
    if (!latest) throw new Error("No node answers.");
    const signed = await this.sign(latest, action);
    // A node may already have received it from a peer.
    const ignoreRepeated = (error: unknown): void => {
      if (refusalKind(error) !== "repeated") throw error;
    };
    await Promise.all(reports.map(({ agent }) => agent.send(signed).catch(ignoreRepeated)));
  }

  /** Changes one node's addresses in the newest address list that any node has. Needs no quorum. */
  async setAddresses(key: string, addresses: Addresses): Promise<void> {
    const reports = (await this.getAllStatuses()).filter((report) => report !== null);
    const [newest] = reports
      .map(({ cluster }) => cluster.access_config.addresses)
      .toSorted((a, b) => b.serial - a.serial);
    const isInForce = ({ cluster }: NodeReport): boolean =>
      ADDRESS_KINDS.every((kind) => cluster.access_config.addresses.value[key]?.[kind] === addresses[kind]);
    if (reports.length > 0 && reports.every(isInForce)) return;
    await this.broadcast(reports, { "set-addresses": { ...newest?.value, [key]: addresses } });
  }

  /** Signs a command with the serial that follows this status. */
  sign({ id, serial }: ClusterStatus, action: Action): Promise<SignedCommand> {
    return this.signer.sign({ cluster: id, serial: serial + 1, action: toWire(action) });
  }

  private async memberKeys(): Promise<string[]> {
    return (this.latestStatus ?? (await this.getStatus(null)).cluster).nodes;
  }

  private recordStatus(status: ClusterStatus): void {
    const { term, serial } = this.latestStatus ?? status;
    if (status.term > term || (status.term === term && status.serial >= serial)) this.latestStatus = status;
  }

  private async getAgent(key: string | null): Promise<AppraisedAgent> {
    const [cached, policy] = [this.agents.get(key), this.latestStatus?.access_config.policy];
    if (cached && Date.now() < cached.expires && cached.policySerial === policy?.serial) return cached;

    const { agent, appraisal } = await this.connect(key, policy?.value);
    const { membership, cluster } = agent.info;
    if (membership !== "member") throw new Error(`the node is not a member: its state is "${membership}"`);
    if (this.latestStatus && cluster !== this.latestStatus.id) throw new Error("it is a member of another cluster");
    this.agents.set(key, { agent, appraisal, expires: Date.now() + AGENT_CACHE_MS, policySerial: policy?.serial });
    return { agent, appraisal };
  }

  private async connect(key: string | null, policy?: Policy): Promise<AppraisedAgent> {
    // The node that serves this console is not reached by relay, because behind NAT it may not reach its own address.
    if (key === null || key === this.originKey) {
      const origin = await this.server.connectVerified(null, policy);
      this.originKey = origin.agent.key;
      if (key === null || key === origin.agent.key) return origin;
    }
    const console = this.latestStatus?.access_config.addresses.value[key]?.console;
    if (console === undefined) throw new Error("the node has no address");
    const relayed = await this.server.connectVerified(console, policy);
    if (relayed.agent.key !== key) throw new Error(`another node answers at ${console}`);
    return relayed;
  }
}
