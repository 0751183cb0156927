import type { Key, ReactElement, ReactNode } from "react";

import { Empty } from "./notice";

export type Column<Row> = [title: string, cell: (row: Row) => ReactNode, style?: "number" | "actions" | "wide"];

interface Props<Row> {
  label: string;
  rows: Row[];
  columns: Column<Row>[];
  keyOf: (row: Row) => Key;
  isStale?: (row: Row) => boolean;
  empty?: string;
}

export function Table<Row>({ label, rows, columns, keyOf, isStale, empty }: Props<Row>): ReactElement {
  if (rows.length === 0) return <Empty>{empty ?? "There is nothing to show."}</Empty>;
  return (
    <div className="scroller" role="group" aria-label={label} tabIndex={0}>
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(([title, , style]) => (
              <th key={title} scope="col" className={style}>
                {style === "actions" ? <span className="visually-hidden">{title}</span> : title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={keyOf(row)} className={isStale?.(row) ? "stale" : undefined}>
              {columns.map(([title, cell, style]) => (
                <td key={title} className={style}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
