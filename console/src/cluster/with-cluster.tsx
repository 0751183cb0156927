import { type ReactNode, useEffect } from "react";

import { NOT_AN_ADMINISTRATOR, refusalKind } from "../api/errors";
import { useSession } from "../session/session";
import { Loaded } from "../ui";
import { ClusterContext, useLiveCluster } from "./cluster";

export function WithCluster({ children, fallback }: Props): ReactNode {
  const { signOut } = useSession();
  const { cluster, originNode } = useLiveCluster();
  const isForbidden = refusalKind(originNode.error) === "forbidden";
  useEffect(() => {
    if (isForbidden) signOut(NOT_AN_ADMINISTRATOR);
  }, [isForbidden, signOut]);
  if (cluster) return <ClusterContext value={cluster}>{children}</ClusterContext>;
  const waiting = <Loaded query={{ ...originNode, data: undefined }}>{() => null}</Loaded>;
  return fallback ? fallback(waiting) : waiting;
}

interface Props {
  children: ReactNode;
  fallback?: (waiting: ReactNode) => ReactNode;
}
