// Long strings that people compare and copy.

import { type ReactElement, type ReactNode, useState } from "react";

import { Button } from "./button";

export function Hex({ value, isWhole }: { value: string; isWhole?: boolean }): ReactElement {
  return (
    <code className={isWhole ? "hex whole" : "hex"} title={isWhole ? undefined : value}>
      {isWhole ? value : value.slice(0, 16)}
    </code>
  );
}

export function Secret({ label, text, children }: { label: string; text: string; children?: ReactNode }): ReactElement {
  const [said, setSaid] = useState("Copy");
  const copy = (): void => {
    navigator.clipboard.writeText(text).then(
      () => setSaid("Copied"),
      () => setSaid("Select it to copy"),
    );
  };
  return (
    <div className="form">
      {children && <p>{children}</p>}
      <div className="secret">
        <output aria-label={label}>{text}</output>
        <Button onClick={copy}>{said}</Button>
      </div>
    </div>
  );
}
