// Updating one appliance.

import type { AdminClient, NodeReport } from "../../api/admin-client";
import type { Machine } from "../../api/types";
import { variant } from "../../api/variant";
import { pollUntil, retry } from "../../cluster/retry";
import { requireOthersVoting, waitForRejoin } from "../../cluster/rolling";

const MANIFEST_BYTES_MAX = 16 * 1024;
/** Long enough for a boot, a failed trial of the new release, and the boot back into the old one. */
const TRIAL_TIMEOUT_MS = 30 * 60_000;

/** An update file with the fields of its manifest. The signature is checked by each appliance, not here. */
export interface Update {
  file: File;
  release: string;
  root: string;
  measurements: string[];
}

interface Manifest {
  release?: unknown;
  root_sha256?: unknown;
  enclaves?: Record<string, { measurement: string }>;
  splitbft_enclaves?: Manifest["enclaves"];
}

export async function readUpdate(file: File | undefined): Promise<Update> {
  try {
    const line = (await file?.slice(0, MANIFEST_BYTES_MAX).text())?.split("\n")[0];
    const { release, root_sha256: root, enclaves, splitbft_enclaves } = JSON.parse(line ?? "") as Manifest;
    if (file && typeof release === "string" && typeof root === "string") {
      const all = Object.values({ ...enclaves, ...splitbft_enclaves });
      return { file, release, root, measurements: all.map(({ measurement }) => measurement) };
    }
  } catch {
    // Every parse error gets the message below.
  }
  throw new Error("That is not a Troika update. Choose the file that ends in .update.");
}

/** A node that already runs the release is only waited for, so an interrupted update can be resumed. */
export async function install(
  admin: AdminClient,
  id: number,
  update: Update,
  onProgress: (step: string) => void,
): Promise<void> {
  const whileOthersVote = <T>(act: (report: NodeReport) => Promise<T>): Promise<T> =>
    retry(async () => act(await requireOthersVoting(admin, id)));
  const [key, before] = await whileOthersVote(async ({ agent }) => [agent.key, await agent.machine()] as const);
  if (!before) throw new Error(`Node ${id} is not an appliance.`);
  if (before.release !== update.release) {
    onProgress(`Sending the update to node ${id}…`);
    const ticket = await whileOthersVote(async ({ agent, cluster }) => {
      const command = await admin.sign(cluster, { update: { root: update.root } });
      const permit = variant(await agent.send(command), "update");
      await agent.sendUpdate(permit.ticket, update.file);
      return permit.ticket;
    });
    await retry(() => allowMeasurements(admin, update.measurements));
    await whileOthersVote(({ agent }) => agent.tryUpdate(ticket));
  }

  onProgress(`Node ${id} reboots, and keeps the update only if it rejoins the cluster…`);
  const trialResult = async (): Promise<Machine | null> => {
    const now = await (await admin.getStatus(key)).agent.machine();
    return now && !now.is_on_trial && (now.release === update.release || now.failed_release) ? now : null;
  };
  const failure = `Node ${id} has not rejoined. Its screen says why.`;
  const { release } = await pollUntil(trialResult, TRIAL_TIMEOUT_MS, failure);
  if (release !== update.release) {
    throw new Error(`${update.release} did not come up, so node ${id} has fallen back to ${release}.`);
  }
  await waitForRejoin(admin, id);
}

/** Adds the measurements to the policy, unless the policy already allows them. */
async function allowMeasurements(admin: AdminClient, measurements: string[]): Promise<void> {
  const listed = (await admin.getVotedStatus()).cluster.access_config.policy.value.measurements;
  if (listed.length === 0 || measurements.every((one) => listed.includes(one))) return;
  await admin.change(({ cluster }) => {
    const policy = cluster.access_config.policy.value;
    const both = [...new Set([...policy.measurements, ...measurements])];
    return { "set-policy": { policy: { ...policy, measurements: both }, without_quorum: false } };
  });
}
