import type { ReactElement } from "react";

import type { NodeStatus } from "../api/types";
import { Badge, timeOfDay, type Tone } from "../ui";
import { type Cluster, type Member, useCluster } from "./cluster";

const PHASES: Record<NodeStatus["phase"], string> = {
  starting: "Starting",
  applying: "Asking to join",
  "cold-start": "Waiting for all nodes",
  "catching-up": "Catching up",
  voting: "Follower",
};

export function NodeState({ member }: { member: Member }): ReactElement {
  const [tone, label] = stateOf(member, useCluster());
  return (
    <span className="row tight">
      <Badge tone={tone}>{label}</Badge>
      {!member.live && member.last && <span className="hint">stale, from {timeOfDay(member.lastAt)}</span>}
    </span>
  );
}

function stateOf(
  { id, live, isUnreachable }: Member,
  { latestView, isServing, disconnected }: Cluster,
): [Tone, string] {
  if (disconnected) return ["neutral", "Unknown"];
  if (!live) return isUnreachable ? ["bad", "No answer"] : ["neutral", "Connecting…"];
  const { phase, disk_error, changing_view, attestation } = live.node;
  if (disk_error) return ["bad", "Disk error"];
  if (phase !== "voting") {
    return Object.keys(attestation.refused_by).length > 0 ? ["bad", "Refused"] : ["warning", PHASES[phase]];
  }
  if (isServing === false) return ["warning", "No quorum"];
  if (changing_view) return ["warning", "Changing view"];
  return latestView?.leader === id ? ["good", "Leader"] : ["neutral", PHASES.voting];
}
