// A log's lines, and the field that filters them.

import type { ReactElement } from "react";

import { Empty } from "./notice";

export function LogFilter({ value, onChange }: { value: string; onChange: (filter: string) => void }): ReactElement {
  const labels = { "aria-label": "Filter", placeholder: "Filter" };
  return <input type="search" {...labels} value={value} onChange={({ target }) => onChange(target.value)} />;
}

export function LogLines({ lines, empty }: { lines: { text: string; style?: string }[]; empty: string }): ReactElement {
  if (lines.length === 0) return <Empty>{empty}</Empty>;
  return (
    <div className="log" role="group" aria-label="Log lines" tabIndex={0}>
      {lines.map(({ text, style }, index) => (
        <div key={index} className={style}>
          {text}
        </div>
      ))}
    </div>
  );
}
