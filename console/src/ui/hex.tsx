// Long strings that people compare and copy.

import { type ReactElement, type ReactNode, useState } from "react";

import { Button } from "./button";

export function Hex({ value, isFull }: { value: string; isFull?: boolean }): ReactElement {
  return (
    <code className={isFull ? "hex full" : "hex"} title={isFull ? undefined : value}>
      {isFull ? value : value.slice(0, 16)}
    </code>
  );
}

export function Secret({ label, text, children }: { label: string; text: string; children?: ReactNode }): ReactElement {
  const [buttonLabel, setButtonLabel] = useState("Copy");
  const copy = (): void => {
    navigator.clipboard.writeText(text).then(
      () => setButtonLabel("Copied"),
      () => setButtonLabel("Select it to copy"),
    );
  };
  return (
    <div className="form">
      {children && <p>{children}</p>}
      <div className="secret">
        <output aria-label={label}>{text}</output>
        <Button onClick={copy}>{buttonLabel}</Button>
      </div>
    </div>
  );
}
