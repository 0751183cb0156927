// Setup progress. It is saved in the browser for each node, so that a reload resumes it. None of it is secret.

import { useReducer } from "react";

import type { NodeInfo, Policy } from "../../api/types";
import { fromWire, toWire } from "../../api/wire-names";
import type { JoiningNode } from "../../cluster/join";
import type { Protocol } from "../../cluster/protocol";
import { readJson } from "../../session/store";

/** The wire names of these fields are the saved format. */
interface SavedProgress {
  /** The joining nodes, starting with the one that serves this console. */
  joining_nodes: JoiningNode[];
  protocol: Protocol;
  /** Null for the default policy. */
  policy: Policy | null;
  /** The configuration history, once the cluster is bootstrapped. */
  config_history: string | null;
  step: "nodes" | "administrators" | "recovery" | "certificate" | "done" | null;
}

export interface Progress extends SavedProgress {
  update: (change: Partial<SavedProgress>) => void;
}

export interface StepProps {
  originNode: NodeInfo;
  progress: Progress;
}

const NOT_STARTED: SavedProgress = {
  joining_nodes: [],
  protocol: "hybster",
  policy: null,
  config_history: null,
  step: null,
};

export function useProgress(originNode: NodeInfo | undefined): Progress {
  const [, redraw] = useReducer((count: number) => count + 1, 0);
  const name = `troika.setup.${originNode?.evidence.identity.node_key ?? ""}`;
  const read = (): SavedProgress => ({
    ...NOT_STARTED,
    ...(fromWire(readJson(localStorage, name)) as Partial<SavedProgress> | null),
  });
  const update = (change: Partial<SavedProgress>): void => {
    if (change.step === null) localStorage.removeItem(name);
    else localStorage.setItem(name, JSON.stringify(toWire({ ...read(), ...change })));
    redraw();
  };
  const saved = read();
  // Another console or the command line has made it a member.
  const isObsolete = originNode?.membership === "member" && saved.step === "nodes" && saved.config_history === null;
  return { ...(isObsolete ? NOT_STARTED : saved), update };
}
