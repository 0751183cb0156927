// What must hold before a node is taken out of service, and before the next one is.

import { type Sighting, type Steward, votes } from "../api/steward";
import { SETTLE_MS, until } from "./until";

/** That node's voted status, if all others vote. */
export async function excuse(steward: Steward, id: number): Promise<Sighting> {
  const all = await steward.survey();
  const [own, idle] = [all[id], all.findIndex((seen, other) => other !== id && !(seen && votes(seen)))];
  if (!own) throw new Error(`Node ${id} does not answer.`);
  if (idle >= 0) throw new Error(`That could cost the quorum, because node ${idle} does not vote.`);
  return steward.look(own.agent.key, true);
}

/** Until all vote, and that node is another incarnation than `former`. */
export async function awaitReturn(steward: Steward, id: number, former?: string): Promise<void> {
  const isBack = async (): Promise<boolean> => {
    const now = await steward.survey();
    return now.every((seen) => seen && votes(seen)) && now[id]?.agent.incarnation !== former;
  };
  await until(isBack, SETTLE_MS, `Node ${id} has not come back. The others were left alone.`);
}
