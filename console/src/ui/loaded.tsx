// Shows a query's loading, error and stale states.

import { type ReactElement, type ReactNode, useState } from "react";

import { errorMessage } from "../api/errors";
import { timeOfDay } from "./format";
import { Notice } from "./notice";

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

function useLastError({ error, errorUpdatedAt, dataUpdatedAt }: QueryState<unknown>): unknown {
  const [last, setLast] = useState(error);
  if (error && error !== last) setLast(error);
  return errorUpdatedAt > dataUpdatedAt ? (error ?? last) : null;
}
