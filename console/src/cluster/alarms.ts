// What is wrong, each with what to do about it.

import { sentence } from "../api/errors";
import type { NodeStatus, Trouble } from "../api/types";
import { duration, nodeList } from "../ui/format";
import type { Cluster, Member } from "./cluster";

const CERTIFICATE_WARNING_MS = 14 * 86_400_000;

export interface Alarm {
  what: string;
  remedy: string;
  /** The page to do that on, and its name. */
  page?: [string, string];
  isGrave: boolean;
}

const NODES: Alarm["page"] = ["/nodes", "Nodes"];
const LOGS: Alarm["page"] = ["/nodes/logs", "Logs"];
const ATTESTATION: Alarm["page"] = ["/attestation", "Attestation"];
const CERTIFICATE: Alarm["page"] = ["/keys", "Certificate"];

const TROUBLES: Record<Trouble, [what: string, remedy: string]> = {
  "rolled-back": [
    "came back with less than it had stored",
    "It repairs itself from its peers. Find out who restored its disk or its snapshot.",
  ],
  damaged: ["found its files damaged", "It repairs itself from its peers. Check its disk."],
  diverged: [
    "had a state that differed from the quorum's",
    "It was outvoted, and repairs itself. Replace it if that happens again.",
  ],
  "disk-stalled": ["is waiting for its disk", "Check its disk. It goes on when the disk does."],
};

export function alarmsOf(cluster: Cluster): Alarm[] {
  const all = [...ofQuorum(cluster), ...cluster.members.flatMap(ofMember), ...ofCluster(cluster)];
  const distinct = new Map(all.map((alarm) => [alarm.what, alarm]));
  return [...distinct.values()].toSorted((a, b) => Number(b.isGrave) - Number(a.isGrave));
}

function ofQuorum({ isServing, members, quorum, loss }: Cluster): Alarm[] {
  if (isServing !== false || loss) return [];
  const silent = members.filter(({ live }) => !live).map(({ id }) => id);
  const running = members.length - silent.length;
  if (running < quorum) {
    const what = `It takes ${quorum} of the ${members.length} nodes to serve, and ${nodeList(silent)} do not answer.`;
    const remedy =
      `Start them again. Once ${quorum} are running, the cluster can be started without the rest. ` +
      "If too many are lost for good, `troika restore` makes a new cluster from a backup.";
    return [{ what, remedy, isGrave: true }];
  }
  const awaited = [...new Set(members.flatMap(({ live }) => live?.node.waiting_for ?? []))].toSorted();
  if (awaited.length > 0 && members.some(({ live }) => live && live.node.phase !== "voting")) {
    const what = `Too many nodes have restarted, so the cluster waits for ${nodeList(awaited)}.`;
    const remedy = "A cold start needs every node, so that no write is lost. Bring it back, or start without it.";
    return [{ what, remedy, page: ["/nodes/cold-start", "Cold start"], isGrave: true }];
  }
  const remedy =
    "That is usual for a moment after a start or a view change. If it lasts, check the links between them.";
  return [{ what: "The nodes win no vote.", remedy, page: LOGS, isGrave: true }];
}

function ofMember({ id, live, isSilent, addresses }: Member): Alarm[] {
  if (live) return ofNode(live.node);
  const remedy = `Start it, or check that ${addresses.console} can be reached. If it is lost for good, replace it.`;
  return isSilent ? [{ what: `Node ${id} does not answer.`, remedy, page: NODES, isGrave: true }] : [];
}

function ofNode({ node: id, alarms, disk_error, attestation }: NodeStatus): Alarm[] {
  const found = alarms.map(({ node, trouble }): Alarm => {
    const [what, remedy] = TROUBLES[trouble];
    return { what: `Node ${node} ${what}.`, remedy, page: LOGS, isGrave: false };
  });
  if (disk_error) {
    const remedy = "Make room, or repair the disk. The node returns by itself.";
    found.push({ what: sentence(`node ${id} cannot use its disk: ${disk_error}`), remedy, page: LOGS, isGrave: true });
  }
  if (attestation.collateral_alarm) {
    const remedy =
      "Check its PCCS, or give it a new file. Without valid collateral it is not admitted after a restart.";
    const what = sentence(`node ${id}: ${attestation.collateral_alarm}`);
    found.push({ what, remedy, page: ATTESTATION, isGrave: false });
  }
  for (const [peer, why] of Object.entries(attestation.refused)) {
    const remedy = "Have it run a release and a platform that the policy allows, or change the policy.";
    found.push({ what: sentence(`node ${peer} is refused: ${why}`), remedy, page: ATTESTATION, isGrave: true });
  }
  return found;
}

function ofCluster({ status, isServing, members }: Cluster): Alarm[] {
  const found: Alarm[] = [];
  const add = (what: string, remedy: string, page?: Alarm["page"], isGrave = false): void => {
    found.push({ what, remedy, page, isGrave });
  };
  for (const { id, live } of isServing ? members : []) {
    const unheard = live?.node.waiting_for.filter((peer) => members[peer]?.live?.node.phase === "voting") ?? [];
    if (unheard.length > 0) add(`Node ${id} does not hear ${nodeList(unheard)}.`, "Check their peer addresses.", NODES);
  }
  const left = status.certificate ? status.certificate.not_after * 1000 - Date.now() : Infinity;
  if (left < CERTIFICATE_WARNING_MS) {
    const what = left > 0 ? `The certificate expires in ${duration(left)}.` : "The certificate has expired.";
    add(what, status.acme ? "ACME renews it by itself." : "Import a new one.", CERTIFICATE, left <= 0);
  }
  if (status.acme_failure) {
    const remedy = "Check that the names lead to the nodes' plain ports. It is tried again.";
    add(sentence(`ACME gave no certificate: ${status.acme_failure}`), remedy, CERTIFICATE);
  }
  if (!status.statutes.recovery) {
    add("There are no recovery shares.", "No backup can be taken without them.", ["/keys/backup", "Backup"]);
  }
  if (status.restoring) add("The cluster is being restored.", "`troika restore` goes on with that.", undefined, true);
  return found;
}
