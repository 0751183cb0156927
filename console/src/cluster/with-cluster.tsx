import { type ReactNode, useEffect } from "react";
import { kindOf } from "../api/errors";
import { ClusterContext, useLiveCluster } from "./cluster";
import { useSession } from "../session/session";
import { Loaded } from "../ui/loaded";

export function WithCluster({ children, fallback }: Wrapping): ReactNode {
  const { signOut } = useSession();
  const { cluster, home } = useLiveCluster();
  const isShutOut = kindOf(home.error) === "forbidden";
  useEffect(() => {
    if (isShutOut) signOut("That key is no administrator's here.");
  }, [isShutOut, signOut]);
  if (cluster) return <ClusterContext value={cluster}>{children}</ClusterContext>;
  const waiting = <Loaded query={{ ...home, data: undefined }}>{() => null}</Loaded>;
  return fallback ? fallback(waiting) : waiting;
}

interface Wrapping {
  children: ReactNode;
  fallback?: (waiting: ReactNode) => ReactNode;
}
