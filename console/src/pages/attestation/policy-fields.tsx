import type { ReactElement } from "react";

import type { Policy, TcbStatus } from "../../api/types";
import { Check, Field, Lines, type Values } from "../../ui/form";

const LESSER_STATUSES: TcbStatus[] = [
  "SWHardeningNeeded",
  "ConfigurationNeeded",
  "ConfigurationAndSWHardeningNeeded",
  "OutOfDate",
  "OutOfDateConfigurationNeeded",
];

export function PolicyFields({ policy }: { policy: Policy }): ReactElement {
  return (
    <>
      <Lines name="signers" label="Signers" defaultValue={policy.signers.join("\n")} hint="MRSIGNER, one to a line." />
      <Lines
        name="measurements"
        label="Measurements"
        defaultValue={policy.measurements.join("\n")}
        hint="MRENCLAVE, one to a line. With none, all that a signer has signed."
      />
      <Field
        name="version"
        label="Lowest security version"
        type="number"
        min={0}
        max={65535}
        defaultValue={policy.version_min}
        required
      />
      <fieldset>
        <legend>TCB statuses besides UpToDate</legend>
        {LESSER_STATUSES.map((status) => (
          <Check key={status} name="statuses" value={status} defaultChecked={policy.tcb_statuses.includes(status)}>
            {status}
          </Check>
        ))}
      </fieldset>
      <Check name="is-strict" defaultChecked={Boolean(policy.advisories)}>
        Refuse a platform with any advisory that is not listed below
      </Check>
      <Field
        name="advisories"
        label="Allowed advisories"
        defaultValue={policy.advisories?.join(", ")}
        placeholder="INTEL-SA-00615"
      />
    </>
  );
}

export function policyOf(values: Values): Policy {
  const digests = (name: string): string[] =>
    values.words(name).map((word) => {
      if (!/^[0-9a-f]{64}$/i.test(word)) throw new Error(`“${word}” is not 64 hex digits.`);
      return word.toLowerCase();
    });
  return {
    signers: digests("signers"),
    measurements: digests("measurements"),
    version_min: values.number("version"),
    tcb_statuses: LESSER_STATUSES.filter((status) => values.all("statuses").includes(status)),
    advisories: values.has("is-strict") ? values.words("advisories") : null,
  };
}
