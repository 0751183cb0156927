// Status messages, and a query's loading, error and stale states.

import { type ReactElement, type ReactNode, useState } from "react";

import { errorMessage } from "../api/errors";
import { timeOfDay } from "./format";

export type Tone = "good" | "warning" | "bad" | "neutral";

export function Notice({ tone, children }: { tone: Tone; children: ReactNode }): ReactElement {
  return (
    <div className={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      {children}
    </div>
  );
}

export function Badge({ tone, children }: { tone: Tone; children: ReactNode }): ReactElement {
  return <span className={`badge ${tone}`}>{children}</span>;
}

export function Empty({ children }: { children: ReactNode }): ReactElement {
  return <p className="empty">{children}</p>;
}

export interface QueryState<T> {
  data: T | undefined;
  error: unknown;
  /** Needed because `error` is cleared while a failed first fetch is retried. */
  errorUpdatedAt: number;
  dataUpdatedAt: number;
}

export function Loading(): ReactElement {
  return (
    <p className="empty loading" role="status">
      Loading…
    </p>
  );
}

export function Loaded<T>({ query, children }: { query: QueryState<T>; children: (data: T) => ReactNode }): ReactNode {
  const error = useLastError(query);
  if (query.data === undefined) return error ? <Notice tone="bad">{errorMessage(error)}</Notice> : <Loading />;
  return (
    <>
      {error !== null && (
        <Notice tone="warning">
          <strong>Stale, from {timeOfDay(query.dataUpdatedAt)}.</strong> {errorMessage(error)}
        </Notice>
      )}
      {children(query.data)}
    </>
  );
}

export function mapQuery<T, U>(query: QueryState<T>, map: (data: T) => U): QueryState<U> {
  const { data, error, errorUpdatedAt, dataUpdatedAt } = query;
  return { data: data === undefined ? undefined : map(data), error, errorUpdatedAt, dataUpdatedAt };
}

function useLastError({ error, errorUpdatedAt, dataUpdatedAt }: QueryState<unknown>): unknown {
  const [last, setLast] = useState(error);
  if (error && error !== last) setLast(error);
  return errorUpdatedAt > dataUpdatedAt ? (error ?? last) : null;
}
