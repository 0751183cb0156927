// The checks before and after a node is taken out of service in a rolling restart or update.

import { type AdminClient, isVoting, type NodeReport } from "../api/admin-client";
import { pollUntil, STARTUP_TIMEOUT_MS } from "./retry";

/** Throws unless all other nodes are voting. Returns the voted status from node `id`. */
export async function requireOthersVoting(admin: AdminClient, id: number): Promise<NodeReport> {
  const all = await admin.getAllStatuses();
  const [own, down] = [all[id], all.findIndex((report, other) => other !== id && !(report && isVoting(report)))];
  if (!own) throw new Error(`Node ${id} does not answer.`);
  if (down >= 0) throw new Error(`The cluster could lose its quorum, because node ${down} is not up.`);
  return admin.getStatus(own.agent.key, true);
}

/** Waits until all nodes are voting, and node `id` has an incarnation other than `former`. */
export async function waitForRejoin(admin: AdminClient, id: number, former?: string): Promise<void> {
  const isBack = async (): Promise<boolean> => {
    const now = await admin.getAllStatuses();
    return now.every((report) => report && isVoting(report)) && now[id]?.agent.incarnation !== former;
  };
  await pollUntil(isBack, STARTUP_TIMEOUT_MS, `Node ${id} has not rejoined. The remaining nodes were not changed.`);
}
