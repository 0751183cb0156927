// The one way to show what is loading, has failed, or is no longer fresh.

import { type ReactElement, type ReactNode, useState } from "react";

import { inWords } from "../api/errors";
import { clock } from "./format";
import { Notice } from "./notice";

export interface Fetched<T> {
  data: T | undefined;
  error: unknown;
  /** A first fetch that is tried again has no `error` meanwhile. */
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

export function Loaded<T>({ query, children }: { query: Fetched<T>; children: (data: T) => ReactNode }): ReactNode {
  const error = useLastError(query);
  if (query.data === undefined) return error ? <Notice tone="bad">{inWords(error)}</Notice> : <Loading />;
  return (
    <>
      {error !== null && (
        <Notice tone="warning">
          <strong>Stale, from {clock(query.dataUpdatedAt)}.</strong> {inWords(error)}
        </Notice>
      )}
      {children(query.data)}
    </>
  );
}

function useLastError({ error, errorUpdatedAt, dataUpdatedAt }: Fetched<unknown>): unknown {
  const [last, setLast] = useState(error);
  if (error && error !== last) setLast(error);
  return errorUpdatedAt > dataUpdatedAt ? (error ?? last) : null;
}
