// The layout of the sign-in and setup pages.

import type { ReactElement, ReactNode } from "react";

import type { Mode } from "../api/types";
import logo from "../ui/logo.svg";
import { ThemeSelect } from "../ui";

const UNATTESTED: Partial<Record<Mode, string>> = {
  native: "In native mode, a host can read and change its node's data.",
  "sgx-sim": "In a simulated enclave, a host can read and change its node's data.",
};

export function SignInLayout({ mode, children }: { mode: Mode | undefined; children: ReactNode }): ReactElement {
  return (
    <div className="sign-in-layout">
      <header>
        <Brand />
        <ThemeSelect />
      </header>
      <main>
        <Unattested mode={mode} />
        {children}
      </main>
    </div>
  );
}

export function Brand(): ReactElement {
  return (
    <span className="brand">
      <img src={logo} alt="" width={24} height={24} />
      Troika
    </span>
  );
}

export function Unattested({ mode, isUnverified }: { mode: Mode | undefined; isUnverified?: boolean }): ReactNode {
  const why = (mode && UNATTESTED[mode]) ?? (isUnverified && "No node's quote can be verified.");
  return (
    why && (
      <p className="unattested">
        <strong>No hardware attestation.</strong> {why}
      </p>
    )
  );
}
