// The history of leaders, as a chart and as a table.

import type { ReactElement } from "react";

import { toSentence } from "../../api/errors";
import type { ViewChangeCause } from "../../api/types";
import { LEADERSHIP_TRANSFER } from "../../api/wire-names";
import { useCluster } from "../../cluster/cluster";
import { COLOURS, dateTime, duration, nodeList, NONE, Table } from "../../ui";
import { CAUSES, type ViewSpan } from "./view-spans";

const CHART_SPANS_MAX = 40;
const TABLE_SPANS_MAX = 200;
/** These causes are detected without waiting for a timeout. */
const IMMEDIATE_CAUSES: ViewChangeCause[] = ["link-down", LEADERSHIP_TRANSFER];

export function LeaderChart({ spans }: { spans: ViewSpan[] }): ReactElement | null {
  const { members } = useCluster();
  const shown = spans.slice(-CHART_SPANS_MAX);
  if (!shown[0]) return null;
  const [start, now] = [shown[0].began, Math.max(Date.now(), ...shown.map(({ began }) => began + 1000))];
  const share = (time: number): string => `${(100 * Math.max(0, time)) / (now - start)}%`;
  return (
    <div className="timeline" aria-hidden>
      {members.map(({ id }) => (
        <div key={id} className="lane">
          <span>Node {id}</span>
          <div>
            {shown.map(({ epoch, view, leader, began }, index) =>
              leader === id ? (
                <i
                  key={index}
                  title={`Epoch ${epoch}, view ${view}, from ${dateTime(began)}`}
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
        <span>{dateTime(start)}</span>
        <span>Blue: first view of an epoch. Amber: after a view change.</span>
        <span>now</span>
      </div>
    </div>
  );
}

export function History({ spans }: { spans: ViewSpan[] }): ReactElement {
  const { quorum } = useCluster();
  return (
    <>
      <Table
        label="Views and epochs"
        rows={spans.slice(-TABLE_SPANS_MAX).toReversed()}
        keyOf={({ epoch, view }) => `${epoch}.${view}`}
        empty="No node has entered an epoch yet."
        columns={[
          ["Began", ({ began }) => dateTime(began)],
          ["Epoch", ({ epoch }) => epoch, "number"],
          ["View", ({ view }) => view, "number"],
          ["Leader", ({ leader }) => `Node ${leader}`],
          ["Cause", (span) => causesOf(span).map((cause) => <div key={cause}>{cause}</div>), "wide"],
          ["Pause", (span) => pauseOf(span, quorum), "number"],
        ]}
      />
      <p className="hint">
        The pause of a view change lasts from leaving the old view until the new one is established. It excludes the
        time to detect the failure. A new epoch pauses service only if too many nodes had restarted.
      </p>
    </>
  );
}

function causesOf({ epoch, view, formerLeader, suspicions, admitted, term }: ViewSpan): string[] {
  if (view === 0) {
    if (epoch === 1) return ["The cluster was formed."];
    if (term !== null) return [`Term ${term} began.`];
    return [admitted.length > 0 ? `Admitted ${nodeList(admitted)}.` : "Admitted a node that does not answer now."];
  }
  const whom = formerLeader === null ? "the leader" : `node ${formerLeader}`;
  const causes = [...new Set(suspicions.map(({ cause }) => cause))].map((cause) => {
    if (cause === LEADERSHIP_TRANSFER) return `An administrator moved leadership away from ${whom}.`;
    const who = nodeList(suspicions.filter((one) => one.cause === cause).map(({ by }) => by));
    return toSentence(`${who} suspected ${whom}: ${CAUSES[cause]}`);
  });
  return causes.length > 0 ? causes : [`Nodes that do not answer now suspected ${whom}.`];
}

function pauseOf({ epoch, began, starts, pauseMs, suspicions }: ViewSpan, quorum: number): string {
  if (pauseMs === null) {
    // From this time on, too few nodes were up for a quorum. Event times have a resolution of one second.
    const since = starts.toSorted((a, b) => a - b)[quorum - 1];
    if (since === undefined || epoch === 1) return NONE;
    return began > since ? `at least ${duration(began - since)}` : "one restart";
  }
  const hasWaited = suspicions.some(({ cause }) => !IMMEDIATE_CAUSES.includes(cause));
  return `${hasWaited ? "timeout + " : ""}${pauseMs < 1 ? "under 1 ms" : duration(pauseMs)}`;
}
