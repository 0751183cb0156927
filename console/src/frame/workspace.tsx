// The layout and the routes of a running cluster's pages.

import type { ReactElement, ReactNode } from "react";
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
import { Badge, Button, ExternalLink, Hex, Links, Notice, Page, type Routes, ThemeSelect, timeOfDay } from "../ui";
import { ErrorBoundary } from "./error-boundary";
import { Brand, SignInLayout, Unattested } from "./sign-in-layout";

const PAGES: Routes = [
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
    <WithCluster fallback={(waiting) => <SignInLayout mode={undefined}>{waiting}</SignInLayout>}>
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
          <QuorumBadge cluster={cluster} />
        </div>
        <Links label="Pages" className="pages" items={PAGES} />
        <div className="account">
          <span className="muted">{`${me?.name ?? "Signed in"}${me?.role === "read-only" ? " (read-only)" : ""}`}</span>
          <ThemeSelect />
          <Button onClick={() => signOut()}>Sign out</Button>
        </div>
      </header>
      <main id="page" tabIndex={-1} className={cluster.disconnected ? "stale" : undefined}>
        <Unattested
          mode={cluster.mode}
          isUnverified={appraisals.length > 0 && !appraisals.some(({ claims }) => claims?.tcb)}
        />
        <Disconnected cluster={cluster} />
        {isServing === false && !cluster.disconnected && path !== "/" && (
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

function QuorumBadge({ cluster: { disconnected, isServing } }: { cluster: Cluster }): ReactElement {
  if (disconnected || isServing === null) return <Badge tone="neutral">Unknown</Badge>;
  return isServing ? <Badge tone="good">Serving</Badge> : <Badge tone="bad">No quorum</Badge>;
}

function Disconnected({ cluster: { disconnected, members, originKey } }: { cluster: Cluster }): ReactNode {
  if (!disconnected) return null;
  return (
    <Notice tone="warning">
      <strong>Stale, from {timeOfDay(disconnected.since)}.</strong> The node that serves this console is unreachable.
      Sign in on another node:
      {members
        .filter(({ key }) => key !== originKey)
        .map(({ id, addresses }) => (
          <span key={id}>
            {" "}
            <ExternalLink url={addresses.console}>node {id}</ExternalLink>
          </span>
        ))}
    </Notice>
  );
}
