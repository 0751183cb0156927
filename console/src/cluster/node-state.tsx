import type { ReactElement } from "react";

import type { NodeStatus } from "../api/types";
import { Badge, size, timeOfDay, type Tone } from "../ui";
import { type Cluster, type Member, useCluster } from "./cluster";
import { percentOf } from "./storage";

const PHASES: Record<NodeStatus["phase"], string> = {
  starting: "Starting",
  applying: "Asking to join",
  "cold-start": "Waiting for all nodes",
  "catching-up": "Catching up",
  voting: "Follower",
};

export function NodeState({ member }: { member: Member }): ReactElement {
  const [tone, label] = stateOf(member, useCluster());
  const transfer = member.live?.node.transfer;
  return (
    <span className="row tight">
      <Badge tone={tone}>{label}</Badge>
      {transfer && (
        <span className="hint">
          fetched {Math.min(100, percentOf(transfer.done_bytes, transfer.total_bytes))}% of {size(transfer.total_bytes)}
        </span>
      )}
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
