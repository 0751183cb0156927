// Who led when, as a strip and as a list.

import type { ReactElement } from "react";

import { sentence } from "../../api/errors";
import type { Cause } from "../../api/types";
import { useCluster } from "../../cluster/cluster";
import { COLOURS } from "../../ui/chart";
import { duration, moment, nodeList, NONE } from "../../ui/format";
import { Table } from "../../ui/table";
import { CAUSES, type Reign } from "./reigns";

const IN_STRIP_MAX = 40;
const IN_LIST_MAX = 200;
/** These are found without waiting for a timeout. */
const PROMPT: Cause[] = ["link-down", "deposed"];

export function Strip({ reigns }: { reigns: Reign[] }): ReactElement | null {
  const { members } = useCluster();
  const shown = reigns.slice(-IN_STRIP_MAX);
  if (!shown[0]) return null;
  const [start, now] = [shown[0].began, Math.max(Date.now(), ...shown.map(({ began }) => began + 1000))];
  const share = (time: number): string => `${(100 * Math.max(0, time)) / (now - start)}%`;
  return (
    <div className="strip" aria-hidden>
      {members.map(({ id }) => (
        <div key={id} className="lane">
          <span>Node {id}</span>
          <div>
            {shown.map(({ epoch, view, leader, began }, index) =>
              leader === id ? (
                <i
                  key={index}
                  title={`Epoch ${epoch}, view ${view}, from ${moment(began)}`}
                  style={{
                    left: share(began - start),
                    width: share((shown[index + 1]?.began ?? now) - began),
                    background: view === 0 ? COLOURS.blue : COLOURS.amber,
                  }}
                />
              ) : null,
            )}
          </div>
        </div>
      ))}
      <div className="heading hint">
        <span>{moment(start)}</span>
        <span>Blue: first view of an epoch. Amber: after a view change.</span>
        <span>now</span>
      </div>
    </div>
  );
}

export function History({ reigns }: { reigns: Reign[] }): ReactElement {
  const { quorum } = useCluster();
  return (
    <>
      <Table
        label="Views and epochs"
        rows={reigns.slice(-IN_LIST_MAX).toReversed()}
        keyOf={({ epoch, view }) => `${epoch}.${view}`}
        empty="No node has entered an epoch yet."
        columns={[
          ["Began", ({ began }) => moment(began)],
          ["Epoch", ({ epoch }) => epoch, "number"],
          ["View", ({ view }) => view, "number"],
          ["Leader", ({ leader }) => `Node ${leader}`],
          ["Cause", (reign) => causesOf(reign).map((cause) => <div key={cause}>{cause}</div>), "wide"],
          ["Pause", (reign) => pauseOf(reign, quorum), "number"],
        ]}
      />
      <p className="hint">
        A view change pauses service from leaving the old view until the new one stands, after the time that it took to
        notice. An epoch does so if too many nodes had restarted.
      </p>
    </>
  );
}

function causesOf({ epoch, view, formerLeader, suspicions, admitted, term }: Reign): string[] {
  if (view === 0) {
    if (epoch === 1) return ["The cluster was formed."];
    if (term !== null) return [`Term ${term} began.`];
    return [admitted.length > 0 ? `Admitted ${nodeList(admitted)}.` : "Admitted a node that does not answer now."];
  }
  const whom = formerLeader === null ? "the leader" : `node ${formerLeader}`;
  const causes = [...new Set(suspicions.map(({ cause }) => cause))].map((cause) => {
    const who = nodeList(suspicions.filter((one) => one.cause === cause).map(({ by }) => by));
    return sentence(`${who} suspected ${whom}: ${CAUSES[cause]}`);
  });
  return causes.length > 0 ? causes : [`Nodes that do not answer now suspected ${whom}.`];
}

function pauseOf({ epoch, began, starts, pauseMs, suspicions }: Reign, quorum: number): string {
  if (pauseMs === null) {
    // From then on too few were members. Events are timed to the second.
    const since = starts.toSorted((a, b) => a - b)[quorum - 1];
    if (since === undefined || epoch === 1) return NONE;
    return began > since ? `at least ${duration(began - since)}` : "a node's start";
  }
  const hasWaited = suspicions.some(({ cause }) => !PROMPT.includes(cause));
  return `${hasWaited ? "timeout + " : ""}${pauseMs < 1 ? "under 1 ms" : duration(pauseMs)}`;
}
