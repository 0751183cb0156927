import type { Key, ReactElement, ReactNode } from "react";

import { Card, type Titled } from "./layout";
import { Empty, Loaded, type QueryState } from "./status";

export type Column<Row> = [title: string, cell: (row: Row) => ReactNode, style?: "number" | "actions" | "wide"];

interface Props<Row> {
  label: string;
  rows: Row[];
  columns: Column<Row>[];
  /** Needed if rows can change their position. */
  keyOf?: (row: Row) => Key;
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
          {rows.map((row, index) => (
            <tr key={keyOf?.(row) ?? index} className={isStale?.(row) ? "stale" : undefined}>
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

interface CardProps<Row> extends Titled, Omit<Props<Row>, "label" | "rows"> {
  title: string;
  /** The table's accessible name. By default it is the title. */
  label?: string;
  rows: Row[] | QueryState<Row[]>;
}

/** A card with a table. `children` come before the table. */
export function TableCard<Row>({ title, note, actions, children, rows, ...props }: CardProps<Row>): ReactElement {
  const table = (loaded: Row[]): ReactElement => <Table label={title} rows={loaded} {...props} />;
  return (
    <Card title={title} note={note} actions={actions}>
      {children}
      {Array.isArray(rows) ? table(rows) : <Loaded query={rows}>{table}</Loaded>}
    </Card>
  );
}
