import type { ReactElement } from "react";

import { Select } from "./form";
import { dateTime } from "./format";

interface Props {
  label: string;
  /** Pairs of a number and its deployment time, which is 0 if unknown. */
  versions: [number, number][];
  previous: number | null | undefined;
}

/** The release or version that a rollback goes to. */
export function VersionSelect({ label, versions, previous }: Props): ReactElement {
  const options = versions.map(([number, time]): [string, string] => [
    String(number),
    `${number}${time > 0 ? `, of ${dateTime(time)}` : ""}${number === previous ? " (previous)" : ""}`,
  ]);
  return <Select name="to" label={label} options={options} defaultValue={String(previous ?? versions[0]?.[0])} />;
}
