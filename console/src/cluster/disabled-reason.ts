// Decides whether the cluster's state allows an action.

import { nodeList } from "../ui/format";
import { useCluster } from "./cluster";

/** What an action needs besides the right to make changes. */
export type Requirement = "nothing" | "quorum" | "every node";

/** Why the action is disabled, or null if it is allowed. The nodes in `exempt` may be down. */
export function useDisabledReason(requirement: Requirement, exempt: number[] = []): string | null {
  const { me, isServing, members, voters } = useCluster();
  const missing = members
    .filter(({ id, live }) => !exempt.includes(id) && !(live && voters.includes(live)))
    .map(({ id }) => id);
  if (me?.role === "read-only") return "Your key is read-only.";
  if (requirement !== "nothing" && isServing === false) return "This needs a quorum, and the cluster has none.";
  if (requirement === "every node" && missing.length > 0) {
    return `The cluster could lose its quorum, because it is already running without ${nodeList(missing)}.`;
  }
  return null;
}
