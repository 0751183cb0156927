import type { ReactElement } from "react";

import type { NodeStatus } from "../api/types";
import { clock } from "../ui/format";
import { Badge, type Tone } from "../ui/notice";
import { type Cluster, type Member, useCluster } from "./cluster";

const PHASES: Record<NodeStatus["phase"], string> = {
  starting: "Starting",
  applying: "Asking to join",
  "cold-start": "Waiting for all",
  "catching-up": "Catching up",
  voting: "Follower",
};

export function NodeState({ member }: { member: Member }): ReactElement {
  const [tone, words] = stateOf(member, useCluster());
  return (
    <span className="row tight">
      <Badge tone={tone}>{words}</Badge>
      {!member.live && member.last && <span className="hint">stale, from {clock(member.lastAt)}</span>}
    </span>
  );
}

function stateOf({ id, live, isSilent }: Member, { leading, isServing, loss }: Cluster): [Tone, string] {
  if (loss) return ["neutral", "Unknown"];
  if (!live) return isSilent ? ["bad", "No answer"] : ["neutral", "Asking…"];
  const { phase, disk_error, changing_view, attestation } = live.node;
  if (disk_error) return ["bad", "Disk error"];
  if (phase !== "voting") {
    return Object.keys(attestation.refused_by).length > 0 ? ["bad", "Refused"] : ["warning", PHASES[phase]];
  }
  if (isServing === false) return ["warning", "No quorum"];
  if (changing_view) return ["warning", "Changing view"];
  return leading?.leader === id ? ["good", "Leader"] : ["neutral", PHASES.voting];
}
