// One history of epochs and views, from the events that each node has kept.

import type { Cause, Event } from "../../api/types";

export const CAUSES: Record<Cause, string> = {
  "link-down": "the link to it was down",
  silent: "it was silent",
  "bundle-waited": "a request waited too long",
  unanswered: "executed requests went unanswered",
  "view-not-established": "it did not establish its view",
  deposed: "an administrator asked for another",
};

export interface Reign {
  epoch: number;
  view: number;
  leader: number;
  /** When the first node entered it, by that node's clock. */
  began: number;
  formerLeader: number | null;
  suspicions: { by: number; cause: Cause }[];
  /** The longest that a node took from leaving the old view. */
  pauseMs: number | null;
  /** The nodes that had started since their last epoch. */
  admitted: number[];
  /** When each of those had started. */
  starts: number[];
  /** The term that begins with it. */
  term: number | null;
}

/** The events are by node id. The earliest reign comes first. */
export function reignsOf(histories: (Event[] | undefined)[]): Reign[] {
  const reigns = new Map<string, Reign>();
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
      const reign: Reign = reigns.get(`${epoch}.${view}`) ?? { epoch, view, leader, began: time, ...blank };
      reigns.set(`${epoch}.${view}`, reign);
      reign.began = Math.min(reign.began, time);
      if (event.kind === "epoch") {
        if (started !== null) {
          reign.admitted.push(node);
          reign.starts.push(started);
        }
        reign.term ??= term;
        [started, term] = [null, null];
      } else {
        reign.formerLeader ??= event.former_leader ?? null;
        reign.pauseMs = Math.max(reign.pauseMs ?? 0, event.pause_ms);
        if (event.cause) reign.suspicions.push({ by: node, cause: event.cause });
      }
    }
  }
  return [...reigns.values()].toSorted((a, b) => a.epoch - b.epoch || a.view - b.view);
}
