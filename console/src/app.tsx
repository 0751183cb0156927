// Chooses the screen from the membership state of the node that serves the console, and from who is signed in.

import { useQuery } from "@tanstack/react-query";
import type { ReactElement } from "react";

import { Agent, originApi } from "./api/agent";
import type { NodeInfo } from "./api/types";
import { ErrorBoundary } from "./frame/error-boundary";
import { SignInLayout } from "./frame/sign-in-layout";
import { Workspace } from "./frame/workspace";
import { useProgress } from "./pages/setup/progress";
import { Setup } from "./pages/setup/setup";
import { SessionContext, useNewSession, useSession } from "./session/session";
import { SignInPage } from "./session/sign-in";
import { Loaded, Loading, Notice, Page } from "./ui";

export function App(): ReactElement {
  return (
    <ErrorBoundary>
      <SessionContext value={useNewSession()}>
        <Screen />
      </SessionContext>
    </ErrorBoundary>
  );
}

function Screen(): ReactElement {
  const { admin } = useSession();
  const originNode = useQuery({
    queryKey: ["origin"],
    queryFn: async () => (await Agent.connect(originApi)).info,
    refetchInterval: 3000,
    enabled: isSecureContext,
  });
  const progress = useProgress(originNode.data);
  const isSetUp = originNode.data?.membership === "member" && progress.step === null;
  if (admin && isSetUp) return <Workspace />;

  const inside = (info: NodeInfo): ReactElement => {
    if (admin === undefined) return <Loading />;
    if (info.membership === "removed" || info.membership === "candidate")
      return <NonMemberPage state={info.membership} />;
    return info.membership === "member" && !admin ? <SignInPage /> : <Setup originNode={info} progress={progress} />;
  };
  return (
    <SignInLayout mode={originNode.data?.evidence.identity.mode}>
      {isSecureContext ? (
        <Loaded query={originNode}>{inside}</Loaded>
      ) : (
        <Notice tone="bad">The console signs commands in the browser, which allows that only over HTTPS.</Notice>
      )}
    </SignInLayout>
  );
}

function NonMemberPage({ state }: { state: "removed" | "candidate" }): ReactElement {
  return state === "removed" ? (
    <Page title="This node has been removed">
      <p>Open the console of one of the cluster's current nodes. To reuse this node, empty its folder.</p>
    </Page>
  ) : (
    <Page title="This node is waiting to be added">
      <p>
        It becomes a member once the cluster has been reconfigured to include it. If that was interrupted, add it again.
      </p>
    </Page>
  );
}
