// Merges the nodes' events into one history of epochs and views.

import type { Event, ViewChangeCause } from "../../api/types";
import { LEADERSHIP_TRANSFER } from "../../api/wire-names";

/** Why a node suspected the leader. */
export const CAUSES: Record<Exclude<ViewChangeCause, typeof LEADERSHIP_TRANSFER>, string> = {
  "link-down": "the link to it was down",
  silent: "it sent no messages",
  "bundle-waited": "a request waited too long",
  unanswered: "executed requests went unanswered",
  "view-not-established": "it did not establish its view",
};

export interface ViewSpan {
  epoch: number;
  view: number;
  leader: number;
  /** When the first node entered it, by that node's clock. */
  began: number;
  formerLeader: number | null;
  suspicions: { by: number; cause: ViewChangeCause }[];
  /** The longest time that any node took from leaving the old view to entering this one. */
  pauseMs: number | null;
  /** The nodes that restarted and were admitted in this epoch. */
  admitted: number[];
  /** The start times of the admitted nodes. */
  starts: number[];
  /** The term that starts with this epoch, if any. */
  term: number | null;
}

/** `histories` is indexed by node id. The result is in chronological order. */
export function viewSpansOf(histories: (Event[] | undefined)[]): ViewSpan[] {
  const spans = new Map<string, ViewSpan>();
  for (const [node, events = []] of histories.entries()) {
    let started: number | null = null;
    let term: number | null = null;
    for (const event of events) {
      if (event.kind === "started") started ??= Date.parse(event.time);
      if (event.kind === "term") term = event.term;
      if (event.kind !== "epoch" && event.kind !== "view-change") continue;

      const { epoch, leader } = event;
      const [view, time] = [event.kind === "epoch" ? 0 : event.view, Date.parse(event.time)];
      const blank = { formerLeader: null, suspicions: [], pauseMs: null, admitted: [], starts: [], term: null };
      const span: ViewSpan = spans.get(`${epoch}.${view}`) ?? { epoch, view, leader, began: time, ...blank };
      spans.set(`${epoch}.${view}`, span);
      span.began = Math.min(span.began, time);
      if (event.kind === "epoch") {
        if (started !== null) {
          span.admitted.push(node);
          span.starts.push(started);
        }
        span.term ??= term;
        [started, term] = [null, null];
      } else {
        span.formerLeader ??= event.former_leader ?? null;
        span.pauseMs = Math.max(span.pauseMs ?? 0, event.pause_ms);
        if (event.cause) span.suspicions.push({ by: node, cause: event.cause });
      }
    }
  }
  return [...spans.values()].toSorted((a, b) => a.epoch - b.epoch || a.view - b.view);
}
