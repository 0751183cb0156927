// Derives alarms, each with a remedy, from the cluster's state.

import { toSentence } from "../api/errors";
import type { AlarmKind, NodeStatus } from "../api/types";
import { duration, nodeList, size } from "../ui";
import type { Cluster, Member } from "./cluster";
import { percentOf, storageOf, usageOf } from "./storage";

const CERTIFICATE_WARNING_MS = 14 * 86_400_000;
// These thresholds are the same as in appliance/alerts.yml.
const QUOTA_WARNING_PERCENT = 80;
const FREE_WARNING_PERCENT = 10;
const FREE_WARNING_BYTES = 128 * 1024 * 1024;

export interface Alarm {
  what: string;
  remedy: string;
  /** The path and title of the page where the remedy is applied. */
  page?: [string, string];
  isCritical: boolean;
}

const NODES: Alarm["page"] = ["/nodes", "Nodes"];
const LOGS: Alarm["page"] = ["/nodes/logs", "Logs"];
const ATTESTATION: Alarm["page"] = ["/attestation", "Attestation"];
const CERTIFICATE: Alarm["page"] = ["/keys", "Certificate"];

const ALARM_TEXTS: Record<AlarmKind, [what: string, remedy: string]> = {
  "rolled-back": [
    "restarted with less data than it had stored",
    "It repairs itself from its peers. Find out who restored its disk or its snapshot.",
  ],
  damaged: ["has damaged files", "It repairs itself from its peers. Check its disk."],
  diverged: [
    "had a state that differed from the quorum's",
    "Its answers were rejected, and it repairs itself. Replace it if that happens again.",
  ],
  "disk-stalled": ["is waiting for its disk", "Check its disk. The node continues when the disk responds."],
};

export function alarmsOf(cluster: Cluster): Alarm[] {
  const all = [
    ...quorumAlarms(cluster),
    ...cluster.members.flatMap(memberAlarms),
    ...quotaAlarms(cluster),
    ...clusterAlarms(cluster),
  ];
  const distinct = new Map(all.map((alarm) => [alarm.what, alarm]));
  return [...distinct.values()].toSorted((a, b) => Number(b.isCritical) - Number(a.isCritical));
}

function quorumAlarms({ isServing, members, quorum, disconnected }: Cluster): Alarm[] {
  if (isServing !== false || disconnected) return [];
  const unreachable = members.filter(({ live }) => !live).map(({ id }) => id);
  const running = members.length - unreachable.length;
  if (running < quorum) {
    const what = `${quorum} of the ${members.length} nodes are needed, but ${nodeList(unreachable)} do not answer.`;
    const remedy =
      `Start them again. Once ${quorum} are running, the cluster can be started without the rest. ` +
      "If too many are permanently lost, `troika restore` makes a new cluster from a backup.";
    return [{ what, remedy, isCritical: true }];
  }
  const awaited = [...new Set(members.flatMap(({ live }) => live?.node.waiting_for ?? []))].toSorted();
  if (awaited.length > 0 && members.some(({ live }) => live && live.node.phase !== "voting")) {
    const what = `Too many nodes have restarted, so the cluster waits for ${nodeList(awaited)}.`;
    const remedy =
      "A cold start needs every node, so that no write is lost. Restart the missing nodes, or start without them.";
    return [{ what, remedy, page: ["/nodes/cold-start", "Cold start"], isCritical: true }];
  }
  const remedy =
    "This is normal for a moment after a start or a view change. If it lasts, check the network between the nodes.";
  return [{ what: "The nodes cannot reach a quorum.", remedy, page: LOGS, isCritical: true }];
}

function memberAlarms({ id, live, isUnreachable, addresses }: Member): Alarm[] {
  if (live) return [...nodeAlarms(live.node), ...diskSpaceAlarms(live.node)];
  const remedy = `Start it, or check that ${addresses.console} can be reached. If it is permanently lost, replace it.`;
  return isUnreachable ? [{ what: `Node ${id} does not answer.`, remedy, page: NODES, isCritical: true }] : [];
}

function nodeAlarms({ node: id, alarms, disk_error, attestation }: NodeStatus): Alarm[] {
  const found = alarms.map(({ node, alarm_kind }): Alarm => {
    const [what, remedy] = ALARM_TEXTS[alarm_kind];
    return { what: `Node ${node} ${what}.`, remedy, page: LOGS, isCritical: false };
  });
  if (disk_error) {
    const remedy = "Free some space, or repair the disk. The node rejoins automatically.";
    const what = toSentence(`node ${id} cannot use its disk: ${disk_error}`);
    found.push({ what, remedy, page: LOGS, isCritical: true });
  }
  if (attestation.collateral_alarm) {
    const remedy =
      "Check its PCCS, or give it a new collateral file. Without valid collateral it is not admitted after a restart.";
    const what = toSentence(`node ${id}: ${attestation.collateral_alarm}`);
    found.push({ what, remedy, page: ATTESTATION, isCritical: false });
  }
  for (const [peer, why] of Object.entries(attestation.refused)) {
    const remedy = "Use a release and a platform that the policy allows, or change the policy.";
    found.push({ what: toSentence(`node ${peer} is refused: ${why}`), remedy, page: ATTESTATION, isCritical: true });
  }
  return found;
}

function diskSpaceAlarms(status: NodeStatus): Alarm[] {
  const { disk } = storageOf(status);
  if (!disk) return [];
  const { free_bytes: free, capacity_bytes: capacity } = disk;
  if (free >= FREE_WARNING_BYTES && percentOf(free, capacity) >= FREE_WARNING_PERCENT) return [];
  const remedy = "Enlarge its disk, or remove other files from it.";
  return [{ what: `Node ${status.node} has only ${size(free)} free.`, remedy, isCritical: false }];
}

function quotaAlarms({ members }: Cluster): Alarm[] {
  const usage = usageOf(members);
  const used = usage?.quota == null ? 0 : percentOf(usage.stored, usage.quota);
  if (used < QUOTA_WARNING_PERCENT) return [];
  const remedy = "Writes beyond the quota are refused. Delete data, compact the keys' history, or enlarge the disks.";
  return [{ what: `The store uses ${used}% of its quota.`, remedy, isCritical: used >= 99 }];
}

function clusterAlarms({ status, isServing, members }: Cluster): Alarm[] {
  const found: Alarm[] = [];
  const add = (what: string, remedy: string, page?: Alarm["page"], isCritical = false): void => {
    found.push({ what, remedy, page, isCritical });
  };
  for (const { id, live } of isServing ? members : []) {
    const missingPeers = live?.node.waiting_for.filter((peer) => members[peer]?.live?.node.phase === "voting") ?? [];
    if (missingPeers.length > 0)
      add(`Node ${id} receives no messages from ${nodeList(missingPeers)}.`, "Check their peer addresses.", NODES);
  }
  const left = status.certificate ? status.certificate.not_after * 1000 - Date.now() : Infinity;
  if (left < CERTIFICATE_WARNING_MS) {
    const what = left > 0 ? `The certificate expires in ${duration(left)}.` : "The certificate has expired.";
    add(what, status.acme ? "ACME renews it automatically." : "Import a new one.", CERTIFICATE, left <= 0);
  }
  if (status.acme_failure) {
    const remedy = "Check that the names resolve to the nodes' plain HTTP ports. The request is retried.";
    add(toSentence(`ACME did not issue a certificate: ${status.acme_failure}`), remedy, CERTIFICATE);
  }
  if (!status.access_config.recovery) {
    add("There are no recovery shares.", "No backup can be taken without them.", ["/keys/backup", "Backup"]);
  }
  if (status.restoring)
    add("The cluster is being restored.", "Run `troika restore` again if it was interrupted.", undefined, true);
  return found;
}
