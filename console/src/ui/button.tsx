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

export function Button({ look = "plain", name, isBusy, ...button }: Props): ReactElement {
  const aria = { "aria-label": name, "aria-busy": isBusy };
  return (
    <Base className={`button ${look}`} type="button" disabled={isBusy} focusableWhenDisabled {...aria} {...button} />
  );
}
