// Claims blank nodes, appraises them, and makes them join a cluster.

import type { AdminClient } from "../api/admin-client";
import { type Agent, STATUS } from "../api/agent";
import { errorMessage } from "../api/errors";
import type { AppraisedAgent } from "../api/server";
import type { Addresses, Appraisal, NodeInfo, Policy } from "../api/types";
import { variant } from "../api/variant";

const CONSOLE_PORT = "8444";

/** A claimed node. It is identified by its key, because another node could answer at its address later. */
export interface JoiningNode {
  key: string;
  addresses: Addresses;
}

/** `address` is a host, perhaps with a port, or an https URL. */
export function consoleUrl(address: string): string {
  const isUrl = address.includes("://");
  const bare = address.replace(/^https:\/\//i, "").replace(/\/$/, "");
  const authority = bare.split(":").length > 2 && !bare.startsWith("[") ? `[${bare}]` : bare;
  if (/[/@?#\s]/.test(authority) || !URL.canParse(`https://${authority}`)) {
    throw new Error(`“${address}” is not a host, host:port or https:// URL.`);
  }
  const port = /:(\d+)$/.exec(authority)?.[1] ?? (isUrl ? "443" : CONSOLE_PORT);
  return `https://${new URL(`https://${authority}`).hostname}:${port}`;
}

/** Derives the other addresses from the console's host and the ports that the node listens on. */
export function defaultAddresses(console: string, { peer_port, https_port }: NodeInfo): Addresses {
  const { hostname } = new URL(console);
  return { console, peer: `${hostname}:${peer_port}`, url: new URL(`https://${hostname}:${https_port}`).origin };
}

export async function claim(admin: AdminClient, address: string, code: string): Promise<JoiningNode> {
  const console = consoleUrl(address);
  const agent = await admin.server.connect(console);
  if (agent.info.membership === "member") throw new Error(`${console} is a member of a cluster already.`);
  if (agent.info.membership === "removed")
    throw new Error(`${console} was removed from its cluster. Empty its folder first.`);
  await agent.claim(code, admin.signer.publicKey);
  // An untrusted agent could claim the node for its own key, so the enclave must confirm the claim.
  const confirmed = await agent.signAndSend(admin.signer, STATUS).catch((error: unknown) => {
    throw new Error(`${console} does not confirm that this key has claimed it. ${errorMessage(error)}`);
  });
  if (variant(confirmed, "status").cluster) throw new Error(`${console} is a member of a cluster already.`);
  return { key: agent.key, addresses: defaultAddresses(console, agent.info) };
}

async function connectVerified(
  { server }: AdminClient,
  { key, addresses }: JoiningNode,
  policy?: Policy,
): Promise<AppraisedAgent> {
  const isOrigin = (await server.connect(null)).key === key;
  const appraised = await server.connectVerified(isOrigin ? null : addresses.console, policy);
  if (appraised.agent.key !== key) throw new Error(`Another node answers at ${addresses.console} now.`);
  return appraised;
}

export interface AppraisedNode extends Appraisal {
  agent: Agent;
}

/** The node must have the same mode and isolation as `reference`. */
export async function appraiseJoiningNode(
  admin: AdminClient,
  node: JoiningNode,
  reference: NodeInfo,
  policy: Policy,
): Promise<AppraisedNode> {
  const { agent, appraisal } = await connectVerified(admin, node, policy);
  const [own, wanted] = [describeMode(agent.info), describeMode(reference)];
  const mismatch = own === wanted ? null : `it runs in ${own}, and the cluster in ${wanted}`;
  return { ...appraisal, agent, refusal: mismatch ?? appraisal.refusal };
}

export function isolationOf({ evidence }: NodeInfo): "single" | "split" {
  return evidence.identity.replica ? "split" : "single";
}

export function describeMode(info: NodeInfo): string {
  return `${info.evidence.identity.mode} mode, ${isolationOf(info)}`;
}

export function addressesByKey(nodes: JoiningNode[]): Record<string, Addresses> {
  return Object.fromEntries(nodes.map(({ key, addresses }) => [key, addresses]));
}

/** The agent is untrusted, so the enclave must confirm. The appraisal has checked the cluster id against the history. */
async function confirmMember({ signer }: AdminClient, agent: Agent, configHistory: string): Promise<void> {
  if (agent.info.config_history !== configHistory)
    throw new Error("It is a member of another cluster, or of a later term.");
  const { cluster } = variant(await agent.signAndSend(signer, STATUS), "status");
  if (!cluster || cluster.id !== agent.info.cluster)
    throw new Error("Its agent reports that it is a member, but its enclave does not confirm that.");
}

/** A node that is in the configuration history becomes a member. Any other waits to be added, and contacts `addresses`. */
export async function joinAll(
  admin: AdminClient,
  nodes: JoiningNode[],
  configHistory: string,
  addresses: Record<string, Addresses>,
): Promise<void> {
  // Nodes connect to those with higher ids, so in this order no connection attempt has to be retried.
  for (const node of nodes.toReversed()) {
    const { agent } = await connectVerified(admin, node);
    const joined =
      agent.info.membership === "member"
        ? confirmMember(admin, agent, configHistory)
        : agent.signAndSend(admin.signer, { join: { config_history: configHistory, addresses } });
    await joined.catch((error: unknown) => {
      throw new Error(`${node.addresses.console} could not join. ${errorMessage(error)}`);
    });
  }
}
