import { Component, type ReactNode } from "react";

import { errorMessage } from "../api/errors";
import { Notice } from "../ui";

interface State {
  failure: string | null;
}

/** A faulty node can return malformed data. This limits the resulting rendering error to one page. */
export class ErrorBoundary extends Component<{ children: ReactNode }, State> {
  override state: State = { failure: null };

  static getDerivedStateFromError(error: unknown): State {
    return { failure: errorMessage(error) };
  }

  override render(): ReactNode {
    const { failure } = this.state;
    return failure === null ? this.props.children : <Notice tone="bad">This page cannot be shown. {failure}</Notice>;
  }
}
