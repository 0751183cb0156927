// The signed-in administrator's session.

import { useQueryClient } from "@tanstack/react-query";
import { createContext, useCallback, useContext, useEffect, useState } from "react";

import { AdminClient } from "../api/admin-client";
import type { Bytes } from "../crypto/bytes";
import { Signer } from "../crypto/keys";
import { beginSession, endSession, sessionSeed, touchSession } from "./store";

const CHECK_MS = 5_000;

export interface Session {
  /** Undefined while an earlier session is being resumed. */
  admin: AdminClient | null | undefined;
  /** Why the last session ended, unless the user signed out. */
  signOutReason: string | null;
  signIn: (seed: Bytes) => Promise<void>;
  signOut: (why?: string) => void;
}

export const SessionContext = createContext<Session | null>(null);

export function useSession(): Session {
  const session = useContext(SessionContext);
  if (!session) throw new Error("There is no session.");
  return session;
}

export function useAdminClient(): AdminClient {
  const { admin } = useSession();
  if (!admin) throw new Error("Nobody is signed in.");
  return admin;
}

export function useNewSession(): Session {
  const queries = useQueryClient();
  const [admin, setAdmin] = useState<Session["admin"]>();
  const [signOutReason, setSignOutReason] = useState<string | null>(null);

  const signIn = useCallback(async (seed: Bytes) => {
    const signer = await Signer.of(seed);
    beginSession(seed);
    setAdmin(new AdminClient(signer));
  }, []);
  const signOut = useCallback(
    (why?: string) => {
      endSession();
      setAdmin(null);
      setSignOutReason(why ?? null);
      queries.removeQueries({ predicate: ({ queryKey }) => queryKey[0] !== "origin" });
    },
    [queries],
  );

  useEffect(() => {
    const seed = sessionSeed();
    const resumed = seed ? Signer.of(seed).then((signer) => new AdminClient(signer)) : Promise.resolve(null);
    resumed.then(setAdmin, () => setAdmin(null));
  }, []);

  useEffect(() => {
    if (!admin) return;
    const check = (): void => {
      // A running operation, such as an upload or a rolling restart, counts as activity.
      if (queries.isMutating() > 0) touchSession();
      if (!sessionSeed()) signOut("Your session has expired.");
    };
    const [timer, listening] = [setInterval(check, CHECK_MS), new AbortController()];
    for (const input of ["pointerdown", "keydown"]) {
      addEventListener(input, touchSession, { signal: listening.signal });
    }
    return () => {
      clearInterval(timer);
      listening.abort();
    };
  }, [admin, queries, signOut]);

  return { admin, signOutReason, signIn, signOut };
}
