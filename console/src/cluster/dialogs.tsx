// Dialogs for changes that need a quorum and the right to make changes.

import type { ReactElement, ReactNode } from "react";

import type { AdminClient } from "../api/admin-client";
import type { SiteCommand } from "../api/types";
import { dateTime, FormDialog, type FormDialogProps, type FormValues, Select } from "../ui";
import { useCluster, useDisabledReason } from "./cluster";

export function QuorumDialog({ disabledReason, ...props }: FormDialogProps): ReactElement {
  return <FormDialog {...props} disabledReason={useDisabledReason("quorum") ?? disabledReason} />;
}

interface ConfirmProps {
  label: string;
  /** The name of what is removed. */
  target: string;
  children: ReactNode;
  onConfirm: (admin: AdminClient, values: FormValues) => Promise<unknown>;
}

export function ConfirmDialog({ target, onConfirm, ...props }: ConfirmProps): ReactElement {
  const { admin } = useCluster();
  const name = `${props.label} ${target}`;
  return <QuorumDialog {...props} name={name} isDangerous onSubmit={(values) => onConfirm(admin, values)} />;
}

interface RollBackProps extends Pick<FormDialogProps, "title" | "name" | "children"> {
  noun: "Release" | "Version";
  /** Pairs of a number and its deployment time, which is 0 if unknown. Oldest first. */
  kept: [number, number][];
  live: number | undefined;
  previous: number | null | undefined;
  commandFor: (to: number) => SiteCommand;
}

export function RollBackDialog({ noun, kept, live, previous, commandFor, ...props }: RollBackProps): ReactElement {
  const { admin } = useCluster();
  const others = kept.filter(([number]) => number !== live).toReversed();
  const options = others.map(([number, time]): [string, string] => [
    String(number),
    `${number}${time > 0 ? `, of ${dateTime(time)}` : ""}${number === previous ? " (previous)" : ""}`,
  ]);
  const disabledReason = others.length > 0 ? null : `No other ${noun.toLowerCase()} is kept.`;
  const submit = (values: FormValues): Promise<unknown> => admin.changeSite(commandFor(values.number("to")));
  return (
    <QuorumDialog {...props} label="Roll back" isDangerous disabledReason={disabledReason} onSubmit={submit}>
      <Select name="to" label={noun} options={options} defaultValue={String(previous ?? others[0]?.[0])} />
      <p>{props.children}</p>
    </QuorumDialog>
  );
}
