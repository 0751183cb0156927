import { Component, type ReactNode } from "react";

import { inWords } from "../api/errors";
import { Notice } from "../ui/notice";

interface State {
  failure: string | null;
}

/** A faulty node can answer in any shape. That may cost a page, and not the console. */
export class ErrorBoundary extends Component<{ children: ReactNode }, State> {
  override state: State = { failure: null };

  static getDerivedStateFromError(error: unknown): State {
    return { failure: inWords(error) };
  }

  override render(): ReactNode {
    const { failure } = this.state;
    return failure === null ? this.props.children : <Notice tone="bad">This page cannot be shown. {failure}</Notice>;
  }
}
