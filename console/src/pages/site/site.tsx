import type { ReactElement } from "react";
import { Link, useSearchParams } from "wouter";

import type { FolderEntry } from "../../api/types";
import { useCluster } from "../../cluster/cluster";
import { RollBackDialog } from "../../cluster/dialogs";
import { useSiteQuery } from "../../cluster/queries";
import { Card, dateTime, ExternalLink, InlineSelect, Loaded, NONE, Page, size, Stats, Table } from "../../ui";
import { DropZone } from "./drop-zone";

const POLLING = { refetchInterval: 10_000 };

export function Site(): ReactElement {
  const [search, setSearch] = useSearchParams();
  const [host, path] = [search.get("host") ?? "", search.get("path") ?? "/"];
  const summary = useSiteQuery({ describe: { host } }, "described", POLLING);
  const { site, hosts = [] } = summary.data ?? {};
  const options = ["", ...hosts.map(({ name }) => name)].map((name): [string, string] => [
    name,
    name || "Default site",
  ]);
  const actions = (
    <>
      {hosts.length > 0 && (
        <InlineSelect label="Site" options={options} value={host} onChange={(host) => setSearch({ host })} />
      )}
      <RollBackDialog
        title="Roll the site back"
        noun="Release"
        kept={site?.releases.map(({ number, published }) => [number, published]) ?? []}
        live={site?.release}
        previous={site?.previous_release}
        commandFor={(to) => ({ "roll-back": { host: site?.host ?? "", to, make_public: [] } })}
      >
        This release goes live immediately, without any page that was written since. Private folders stay private, and
        the current release is kept.
      </RollBackDialog>
    </>
  );
  return (
    <Page title="Site" actions={actions}>
      <Loaded key={host} query={summary}>
        {({ site }) => (
          <>
            <Stats
              items={{
                "Live release": site.release,
                "Previous release": site.previous_release ?? NONE,
                "Stored, all sites": size(site.used_bytes),
              }}
            />
            <DropZone site={site} />
            <Browser key={path} host={site.host} path={path} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Browser({ host, path }: { host: string; path: string }): ReactElement {
  const { members } = useCluster();
  const listing = useSiteQuery({ list: { host, path } }, "listing", POLLING);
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
