// A card with a log's lines, and a field that filters them. The filter is kept in the URL.

import type { ReactElement, ReactNode } from "react";
import { useSearchParams } from "wouter";

import { Card } from "./layout";
import { Empty, Loaded, type QueryState } from "./status";

const LINES_MAX = 1000;

export interface LogLine {
  text: string;
  style?: string;
}

interface Props {
  note: string;
  /** Oldest first. */
  lines: QueryState<LogLine[]>;
  /** Shown if there are no lines and no filter. */
  empty?: string;
  actions?: ReactNode;
  /** When it changes, the error of the previous log is forgotten. */
  source?: string;
}

export function LogCard({ note, lines, empty, actions, source }: Props): ReactElement {
  const [search, setSearch] = useSearchParams();
  const filter = search.get("filter") ?? "";
  const setFilter = (filter: string): void => setSearch({ ...Object.fromEntries(search), filter }, { replace: true });
  const show = (all: LogLine[]): ReactElement => {
    const matching = all.filter(({ text }) => text.toLowerCase().includes(filter.toLowerCase())).slice(-LINES_MAX);
    if (matching.length === 0) return <Empty>{empty && !filter ? empty : "No line matches."}</Empty>;
    return (
      <div className="log" role="group" aria-label="Log lines" tabIndex={0}>
        {matching.toReversed().map(({ text, style }, index) => (
          <div key={index} className={style}>
            {text}
          </div>
        ))}
      </div>
    );
  };
  const labels = { "aria-label": "Filter", placeholder: "Filter" };
  const controls = (
    <>
      <input type="search" {...labels} value={filter} onChange={({ target }) => setFilter(target.value)} />
      {actions}
    </>
  );
  return (
    <Card title="Logs" note={note} actions={controls}>
      <Loaded key={source} query={lines}>
        {show}
      </Loaded>
    </Card>
  );
}
