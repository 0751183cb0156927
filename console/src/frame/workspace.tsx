// The frame around a cluster's pages.

import { type ReactElement, type ReactNode } from "react";
import { Link, Route, Switch, useLocation } from "wouter";

import { type Cluster, useCluster } from "../cluster/cluster";
import { WithCluster } from "../cluster/with-cluster";
import { Apps } from "../pages/apps/apps";
import { Attestation } from "../pages/attestation/attestation";
import { Cache } from "../pages/cache/cache";
import { Keys } from "../pages/keys/keys";
import { Nodes } from "../pages/nodes/nodes";
import { Overview } from "../pages/overview/overview";
import { Site } from "../pages/site/site";
import { Store } from "../pages/store/store";
import { Transactions } from "../pages/transactions/transactions";
import { ViewChanges } from "../pages/views/view-changes";
import { useSession } from "../session/session";
import { Button } from "../ui/button";
import { clock } from "../ui/format";
import { Hex } from "../ui/hex";
import { Links, Outward, Page } from "../ui/layout";
import { Badge, Notice } from "../ui/notice";
import { ThemeChoice } from "../ui/theme";
import { ErrorBoundary } from "./error-boundary";
import { Brand, Porch, Unattested } from "./porch";

const PAGES: [path: string, title: string, page: () => ReactElement][] = [
  ["/", "Overview", Overview],
  ["/attestation", "Attestation", Attestation],
  ["/views", "View changes", ViewChanges],
  ["/cache", "Cache", Cache],
  ["/keys", "Keys", Keys],
  ["/nodes", "Nodes", Nodes],
  ["/site", "Site", Site],
  ["/apps", "Apps", Apps],
  ["/store", "Store", Store],
  ["/transactions", "Transactions", Transactions],
];

export function Workspace(): ReactElement {
  return (
    <WithCluster fallback={(waiting) => <Porch mode={undefined}>{waiting}</Porch>}>
      <Pages />
    </WithCluster>
  );
}

function Pages(): ReactElement {
  const [cluster, { signOut }, [path]] = [useCluster(), useSession(), useLocation()];
  const { me, isServing, status, members } = cluster;
  const appraisals = members.flatMap(({ last }) => last?.appraisal ?? []);
  return (
    <div className="workspace">
      <a className="skip" href="#page">
        Skip to the page
      </a>
      <header>
        <Brand />
        <div className="identity">
          <Hex value={status.id} />
          <Condition cluster={cluster} />
        </div>
        <Links label="Pages" className="pages" items={PAGES.map(([path, title]) => [path, title])} />
        <div className="account">
          <span className="muted">{`${me?.name ?? "Signed in"}${me?.role === "read-only" ? " (read-only)" : ""}`}</span>
          <ThemeChoice />
          <Button onClick={() => signOut()}>Sign out</Button>
        </div>
      </header>
      <main id="page" tabIndex={-1} className={cluster.loss ? "stale" : undefined}>
        <Unattested
          mode={cluster.mode}
          isUnproven={appraisals.length > 0 && !appraisals.some(({ makeup }) => makeup?.tcb)}
        />
        <Disconnected cluster={cluster} />
        {isServing === false && !cluster.loss && path !== "/" && (
          <Notice tone="bad">
            <strong>The cluster has no quorum.</strong> <Link href="/">The overview</Link> says why, and what to do.
          </Notice>
        )}
        <ErrorBoundary key={path}>
          <Switch>
            {PAGES.map(([path, , page]) => (
              <Route key={path} path={path === "/" ? path : `${path}/*?`} component={page} />
            ))}
            <Page title="There is no such page" />
          </Switch>
        </ErrorBoundary>
      </main>
    </div>
  );
}

function Condition({ cluster: { loss, isServing } }: { cluster: Cluster }): ReactElement {
  if (loss || isServing === null) return <Badge tone="neutral">Unknown</Badge>;
  return isServing ? <Badge tone="good">Serving</Badge> : <Badge tone="bad">No quorum</Badge>;
}

function Disconnected({ cluster: { loss, members, homeKey } }: { cluster: Cluster }): ReactNode {
  if (!loss) return null;
  return (
    <Notice tone="warning">
      <strong>Stale, from {clock(loss.since)}.</strong> The node behind this console is lost. Sign in on another:
      {members
        .filter(({ key }) => key !== homeKey)
        .map(({ id, addresses }) => (
          <span key={id}>
            {" "}
            <Outward url={addresses.console}>node {id}</Outward>
          </span>
        ))}
    </Notice>
  );
}
