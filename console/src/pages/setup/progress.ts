// How far setup is. The browser keeps it for each node, so a reload resumes it. None of it is secret.

import { useReducer } from "react";

import type { NodeInfo, Policy } from "../../api/types";
import type { Protocol } from "../../cluster/protocol";
import type { Recruit } from "../../cluster/recruits";
import { readJson } from "../../session/store";

interface Kept {
  /** This node first. */
  recruits: Recruit[];
  protocol: Protocol;
  /** If it is not the usual one. */
  policy: Policy | null;
  /** Once the cluster is founded. */
  lineage: string | null;
  step: "nodes" | "administrators" | "recovery" | "certificate" | "done" | null;
}

export interface Progress extends Kept {
  update: (change: Partial<Kept>) => void;
}

const UNBEGUN: Kept = { recruits: [], protocol: "hybster", policy: null, lineage: null, step: null };

export function useProgress(home: NodeInfo | undefined): Progress {
  const [, redraw] = useReducer((count: number) => count + 1, 0);
  const name = `troika.setup.${home?.evidence.identity.node_key ?? ""}`;
  const read = (): Kept => ({ ...UNBEGUN, ...(readJson(localStorage, name) as Partial<Kept> | null) });
  const update = (change: Partial<Kept>): void => {
    if (change.step === null) localStorage.removeItem(name);
    else localStorage.setItem(name, JSON.stringify({ ...read(), ...change }));
    redraw();
  };
  const kept = read();
  // Another console or the command line has made it a member.
  const isOvertaken = home?.standing === "member" && kept.step === "nodes" && kept.lineage === null;
  return { ...(isOvertaken ? UNBEGUN : kept), update };
}
