// Who is signed in.

import { useQueryClient } from "@tanstack/react-query";
import { createContext, useCallback, useContext, useEffect, useState } from "react";

import { Steward } from "../api/steward";
import type { Bytes } from "../crypto/bytes";
import { Signer } from "../crypto/keys";
import { beginSession, endSession, openSeed, touchSession } from "./store";

const CHECK_MS = 5_000;

export interface Session {
  /** Undefined while an earlier session is being resumed. */
  steward: Steward | null | undefined;
  /** Why the last session ended, if it was not by choice. */
  farewell: string | null;
  signIn: (seed: Bytes) => Promise<void>;
  signOut: (why?: string) => void;
}

export const SessionContext = createContext<Session | null>(null);

export function useSession(): Session {
  const session = useContext(SessionContext);
  if (!session) throw new Error("There is no session.");
  return session;
}

export function useSteward(): Steward {
  const { steward } = useSession();
  if (!steward) throw new Error("Nobody is signed in.");
  return steward;
}

export function useNewSession(): Session {
  const queries = useQueryClient();
  const [steward, setSteward] = useState<Session["steward"]>();
  const [farewell, setFarewell] = useState<string | null>(null);

  const signIn = useCallback(async (seed: Bytes) => {
    const signer = await Signer.of(seed);
    beginSession(seed);
    setSteward(new Steward(signer));
  }, []);
  const signOut = useCallback(
    (why?: string) => {
      endSession();
      setSteward(null);
      setFarewell(why ?? null);
      queries.removeQueries({ predicate: ({ queryKey }) => queryKey[0] !== "home" });
    },
    [queries],
  );

  useEffect(() => {
    const seed = openSeed();
    const resumed = seed ? Signer.of(seed).then((signer) => new Steward(signer)) : Promise.resolve(null);
    resumed.then(setSteward, () => setSteward(null));
  }, []);

  useEffect(() => {
    if (!steward) return;
    const check = (): void => {
      // A long upload or a rolling restart is no idleness.
      if (queries.isMutating() > 0) touchSession();
      if (!openSeed()) signOut("Your session has expired.");
    };
    const [timer, listening] = [setInterval(check, CHECK_MS), new AbortController()];
    for (const input of ["pointerdown", "keydown"]) {
      addEventListener(input, touchSession, { signal: listening.signal });
    }
    return () => {
      clearInterval(timer);
      listening.abort();
    };
  }, [steward, queries, signOut]);

  return { steward, farewell, signIn, signOut };
}
