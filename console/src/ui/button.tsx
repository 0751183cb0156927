import { Button as Base } from "@base-ui/react/button";
import type { ReactElement, ReactNode } from "react";

export type ButtonVariant = "plain" | "primary" | "danger";

interface Props {
  children: ReactNode;
  look?: ButtonVariant;
  type?: "button" | "submit";
  /** The accessible name, for a label that is unclear without its surroundings. */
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
