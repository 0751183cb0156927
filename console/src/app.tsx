// What is shown follows from the standing of the node that serves the console, and from who is signed in.

import { useQuery } from "@tanstack/react-query";
import type { ReactElement } from "react";

import { Agent, homeApi } from "./api/agent";
import type { NodeInfo } from "./api/types";
import { ErrorBoundary } from "./frame/error-boundary";
import { Porch } from "./frame/porch";
import { Workspace } from "./frame/workspace";
import { useProgress } from "./pages/setup/progress";
import { Setup } from "./pages/setup/setup";
import { Door } from "./session/door";
import { SessionContext, useNewSession, useSession } from "./session/session";
import { Page } from "./ui/layout";
import { Loaded, Loading } from "./ui/loaded";
import { Notice } from "./ui/notice";

export function App(): ReactElement {
  return (
    <ErrorBoundary>
      <SessionContext value={useNewSession()}>
        <Entrance />
      </SessionContext>
    </ErrorBoundary>
  );
}

function Entrance(): ReactElement {
  const { steward } = useSession();
  const home = useQuery({
    queryKey: ["home"],
    queryFn: async () => (await Agent.reach(homeApi)).info,
    refetchInterval: 3000,
    enabled: isSecureContext,
  });
  const progress = useProgress(home.data);
  const isSetUp = home.data?.standing === "member" && progress.step === null;
  if (steward && isSetUp) return <Workspace />;

  const inside = (info: NodeInfo): ReactElement => {
    if (steward === undefined) return <Loading />;
    if (info.standing === "removed" || info.standing === "candidate") return <Outsider standing={info.standing} />;
    return info.standing === "member" && !steward ? <Door /> : <Setup home={info} progress={progress} />;
  };
  return (
    <Porch mode={home.data?.evidence.identity.mode}>
      {isSecureContext ? (
        <Loaded query={home}>{inside}</Loaded>
      ) : (
        <Notice tone="bad">The console signs commands in the browser, which allows that only over HTTPS.</Notice>
      )}
    </Porch>
  );
}

function Outsider({ standing }: { standing: "removed" | "candidate" }): ReactElement {
  return standing === "removed" ? (
    <Page title="This node has been removed">
      <p>Open the console of one of the cluster's present nodes. To use this one again, empty its folder.</p>
    </Page>
  ) : (
    <Page title="This node waits to be added">
      <p>It becomes a member when its cluster begins a term that names it. If that was cut short, add it again.</p>
    </Page>
  );
}
