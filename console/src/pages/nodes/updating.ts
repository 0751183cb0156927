// Updating one appliance.

import type { Sighting, Steward } from "../../api/steward";
import { type Machine, variant } from "../../api/types";
import { awaitReturn, excuse } from "../../cluster/one-at-a-time";
import { persist, until } from "../../cluster/until";

const MANIFEST_BYTES_MAX = 16 * 1024;
/** For two boots and a failed trial between them. */
const VERDICT_MS = 30 * 60_000;

/** What its first line says. Each appliance checks the signature. */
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
    // Whatever is wrong with it, the remedy is the same.
  }
  throw new Error("That is no update for Troika. Choose the file that ends in .update.");
}

/** A node that runs that release is only waited for, so an update can be taken up again. */
export async function install(
  steward: Steward,
  id: number,
  update: Update,
  tell: (step: string) => void,
): Promise<void> {
  const spared = <T>(act: (seen: Sighting) => Promise<T>): Promise<T> =>
    persist(async () => act(await excuse(steward, id)));
  const [key, before] = await spared(async ({ agent }) => [agent.key, await agent.machine()] as const);
  if (!before) throw new Error(`Node ${id} is no appliance.`);
  if (before.release !== update.release) {
    tell(`Sending it to node ${id}…`);
    const ticket = await spared(async ({ agent, cluster }) => {
      const order = await steward.sign(cluster, { update: { root: update.root } });
      const permit = variant(await agent.send(order), "update");
      await agent.sendUpdate(permit.ticket, update.file);
      return permit.ticket;
    });
    await persist(() => admit(steward, update.measurements));
    await spared(({ agent }) => agent.tryUpdate(ticket));
  }

  tell(`Node ${id} reboots, and is on trial until it votes…`);
  const verdict = async (): Promise<Machine | null> => {
    const now = await (await steward.look(key)).agent.machine();
    return now && !now.is_on_trial && (now.release === update.release || now.failed_release) ? now : null;
  };
  const { release } = await until(verdict, VERDICT_MS, `Node ${id} has not come back. Its screen says why.`);
  if (release !== update.release) {
    throw new Error(`${update.release} did not come up, so node ${id} has fallen back to ${release}.`);
  }
  await awaitReturn(steward, id);
}

/** A policy that lists no measurements needs no change. */
async function admit(steward: Steward, measurements: string[]): Promise<void> {
  const listed = (await steward.consult()).cluster.statutes.policy.value.measurements;
  if (listed.length === 0 || measurements.every((one) => listed.includes(one))) return;
  await steward.change(({ cluster }) => {
    const policy = cluster.statutes.policy.value;
    const both = [...new Set([...policy.measurements, ...measurements])];
    return { "set-policy": { policy: { ...policy, measurements: both }, without_quorum: false } };
  });
}
