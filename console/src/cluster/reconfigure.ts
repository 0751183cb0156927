// Changes a running cluster's nodes or secrets. Each change starts a new term, which is a numbered configuration.

import { type AdminClient, isVoting } from "../api/admin-client";
import { isFinal, refusalKind } from "../api/errors";
import { addressesByKey, joinAll, type JoiningNode } from "./join";
import { pollUntil, STARTUP_TIMEOUT_MS } from "./retry";

const RECONFIGURE_TIMEOUT_MS = 60_000;

export const RECONFIGURE_WARNING =
  "Every node restarts with a new cluster secret, so connections are closed and service pauses until they are up.";

interface Reconfiguration {
  add?: JoiningNode[];
  remove?: string[];
  /** The SHA-256 of a new owner's token. */
  ownerToken?: string;
}

/** Returns once every node votes. */
export async function reconfigure(
  admin: AdminClient,
  change: Reconfiguration,
  onProgress: (progress: string) => void,
): Promise<void> {
  const { add = [], remove = [], ownerToken = null } = change;
  let report = await admin.getVotedStatus();
  const { term, nodes: before, settings, access_config } = report.cluster;
  // A new node takes the id of one that leaves, so that the others keep theirs if they can.
  const addedKeys = add.map(({ key }) => key);
  const nodes = [...before.flatMap((key) => (remove.includes(key) ? addedKeys.splice(0, 1) : [key])), ...addedKeys];

  if (add.length > 0) {
    onProgress("Connecting the new nodes…");
    const members = Object.entries(access_config.addresses.value).filter(([key]) => before.includes(key));
    const directory = { ...Object.fromEntries(members), ...addressesByKey(add) };
    await joinAll(admin, add, report.agent.info.config_history ?? "", directory);
    await admin.broadcast([report], { "set-addresses": directory });
    report = await admin.getStatus(report.agent.key, true);
  }

  onProgress(`Switching to the next configuration (term ${term + 1})…`);
  const action = { reconfigure: { term: term + 1, nodes, pillars: settings.pillars, owner_token: ownerToken } };
  // The node may restart before it has sent its response.
  await report.agent.send(await admin.sign(report.cluster, action)).catch((error: unknown) => {
    if (isFinal(error) || refusalKind(error) === "outdated") throw error;
    admin.avoidAfter(report.agent, error);
  });
  const hasBegun = async (): Promise<boolean> =>
    (await admin.getAllStatuses()).some((one) => one && one.node.term > term);
  const failure = "The new configuration has not taken effect. Check the nodes, and try again.";
  await pollUntil(hasBegun, RECONFIGURE_TIMEOUT_MS, failure);

  // A competing command for the same term may have been executed instead.
  const { latestStatus } = admin;
  if (latestStatus?.nodes.join() !== nodes.join() || (ownerToken !== null && latestStatus.owner_token !== ownerToken)) {
    throw new Error("Another reconfiguration came first, so this one was not applied. Check the nodes, and try again.");
  }

  onProgress("The new configuration is in effect. The nodes restart, and new ones fetch the data…");
  const allVote = async (): Promise<boolean> =>
    (await admin.getAllStatuses()).every((one) => one && one.node.term > term && isVoting(one));
  const notUp = "The new configuration is in effect, but not all nodes are up. The overview says why.";
  await pollUntil(allVote, STARTUP_TIMEOUT_MS, notUp);
}
