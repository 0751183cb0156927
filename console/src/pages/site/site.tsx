import type { ReactElement } from "react";
import { Link, useSearchParams } from "wouter";

import type { FolderEntry, SiteSummary } from "../../api/types";
import { useCluster } from "../../cluster/cluster";
import { QuorumDialog } from "../../cluster/quorum-dialog";
import { useSiteQuery } from "../../cluster/site-query";
import { useAdminClient } from "../../session/session";
import { dateTime, NONE, size } from "../../ui/format";
import { Card, ExternalLink, Page, Stats } from "../../ui/layout";
import { Loaded } from "../../ui/loaded";
import { Table } from "../../ui/table";
import { VersionSelect } from "../../ui/version-select";
import { DropZone } from "./drop-zone";

const REFRESH_MS = 10_000;

export function Site(): ReactElement {
  const [search, setSearch] = useSearchParams();
  const [host, path] = [search.get("host") ?? "", search.get("path") ?? "/"];
  const summary = useSiteQuery({ describe: { host } }, "described", REFRESH_MS);
  const { site, hosts = [] } = summary.data ?? {};
  const actions = (
    <>
      {hosts.length > 0 && (
        <select aria-label="Site" value={host} onChange={(event) => setSearch({ host: event.target.value })}>
          <option value="">Default site</option>
          {hosts.map(({ name }) => (
            <option key={name}>{name}</option>
          ))}
        </select>
      )}
      <RollBack site={site} />
    </>
  );
  return (
    <Page title="Site" actions={actions}>
      <Loaded key={host} query={summary}>
        {({ site }) => (
          <>
            <Stats
              items={[
                ["Live release", site.release],
                ["Previous release", site.previous_release ?? NONE],
                ["Stored, all sites", size(site.used_bytes)],
              ]}
            />
            <DropZone site={site} />
            <Browser key={path} host={site.host} path={path} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

function RollBack({ site }: { site: SiteSummary | undefined }): ReactElement {
  const [admin, host] = [useAdminClient(), site?.host ?? ""];
  const others = site?.releases.filter(({ number }) => number !== site.release).toReversed() ?? [];
  return (
    <QuorumDialog
      label="Roll back"
      title="Roll the site back"
      isDangerous
      disabledReason={others.length > 0 ? null : "No other release is kept."}
      onSubmit={(values) => admin.changeSite({ "roll-back": { host, to: Number(values.text("to")), make_public: [] } })}
    >
      <VersionSelect
        label="Release"
        versions={others.map(({ number, published }) => [number, published])}
        previous={site?.previous_release}
      />
      <p>
        This release goes live immediately, without any page that was written since. Private folders stay private, and
        the current release is kept.
      </p>
    </QuorumDialog>
  );
}

function Browser({ host, path }: { host: string; path: string }): ReactElement {
  const { members } = useCluster();
  const listing = useSiteQuery({ list: { host, path } }, "listing", REFRESH_MS);
  const names = path.split("/").filter(Boolean);
  const inside = (folders: string[]): string =>
    `/site?${new URLSearchParams({ host, path: ["", ...folders, ""].join("/") })}`;
  const origin = (members.find(({ live }) => live) ?? members[0])?.addresses.url.replace(/\/$/, "") ?? "";
  const base = host ? origin.replace(/\/\/(\[.*\]|[^:/]*)/, () => `//${host}`) : origin;
  const named = ({ name, bytes }: FolderEntry): ReactElement =>
    bytes == null ? (
      <Link href={inside([...names, name])}>{name}/</Link>
    ) : (
      <ExternalLink url={[base, ...[...names, name].map(encodeURIComponent)].join("/")}>{name}</ExternalLink>
    );
  const inOrder = (a: FolderEntry, b: FolderEntry): number =>
    Number(a.bytes != null) - Number(b.bytes != null) || a.name.localeCompare(b.name, "en", { numeric: true });
  return (
    <Card title="Pages" actions={<ExternalLink url={`${base}/`}>Open the site</ExternalLink>}>
      <nav aria-label="Folder" className="breadcrumbs">
        {["root", ...names].map((name, depth) => (
          <Link key={depth} href={inside(names.slice(0, depth))}>
            {name}
          </Link>
        ))}
      </nav>
      <Loaded query={listing}>
        {({ entries, has_more }) => (
          <>
            <Table
              label="Pages"
              rows={entries.toSorted(inOrder)}
              keyOf={({ name }) => name}
              empty="This folder is empty."
              columns={[
                ["Name", named, "wide"],
                ["Type", ({ content_type }) => content_type ?? "Folder"],
                ["Size", ({ bytes }) => (bytes == null ? NONE : size(bytes)), "number"],
                ["Modified", ({ modified }) => dateTime(modified)],
              ]}
            />
            {has_more && <p className="hint">This list stops at 5,000 entries. WebDAV shows the whole folder.</p>}
          </>
        )}
      </Loaded>
    </Card>
  );
}
