import { Button as Base } from "@base-ui/react/button";
import type { ReactElement, ReactNode } from "react";

export type Look = "plain" | "primary" | "danger";

interface Props {
  children: ReactNode;
  look?: Look;
  type?: "button" | "submit";
  /** For those who do not see what it stands beside. */
  name?: string;
  isBusy?: boolean;
  onClick?: () => void;
}

export function Button({ children, look = "plain", type = "button", name, isBusy, onClick }: Props): ReactElement {
  return (
    <Base
      className={`button ${look}`}
      type={type}
      aria-label={name}
      aria-busy={isBusy}
      disabled={isBusy}
      focusableWhenDisabled
      onClick={onClick}
    >
      {children}
    </Base>
  );
}
