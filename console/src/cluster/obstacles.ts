// Which action each state allows.

import { nodeList } from "../ui/format";
import { useCluster } from "./cluster";

/** What an action needs besides the right to make changes. */
export type Need = "nothing" | "quorum" | "every node";

/** Why it cannot be done now. The nodes in `excused` need not vote. */
export function useObstacle(need: Need, excused: number[] = []): string | null {
  const { me, isServing, members, voters } = useCluster();
  const missing = members
    .filter(({ id, live }) => !excused.includes(id) && !(live && voters.includes(live)))
    .map(({ id }) => id);
  if (me?.role === "read-only") return "Your key is read-only.";
  if (need !== "nothing" && isServing === false) return "This needs a quorum, and the cluster has none.";
  if (need === "every node" && missing.length > 0) {
    return `This could cost the quorum, because there is no vote from ${nodeList(missing)}.`;
  }
  return null;
}
