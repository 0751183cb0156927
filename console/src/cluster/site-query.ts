import { useQuery, type UseQueryResult } from "@tanstack/react-query";

import { type Contents, type SiteCommand, type SiteOutcome, type Variant, variant } from "../api/types";
import { useAdminClient } from "../session/session";

/** Polls a command that only reads, and returns the payload that has the tag `name`. */
export function useSiteQuery<Name extends Variant<SiteOutcome>>(
  command: SiteCommand,
  name: Name,
  refetchInterval?: number,
): UseQueryResult<Contents<SiteOutcome, Name>> {
  const admin = useAdminClient();
  const queryFn = async (): Promise<Contents<SiteOutcome, Name>> => variant(await admin.readSite(command), name);
  return useQuery({ queryKey: ["site", command], queryFn, refetchInterval });
}
