import type { ReactElement } from "react";

import type { Policy, TcbStatus } from "../../api/types";
import { Checkbox, Field, type FormValues, NumberField, TextArea } from "../../ui";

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
      <TextArea
        name="signers"
        label="Signers"
        defaultValue={policy.signers.join("\n")}
        hint="MRSIGNER, one per line."
      />
      <TextArea
        name="measurements"
        label="Measurements"
        defaultValue={policy.measurements.join("\n")}
        hint="MRENCLAVE, one per line. If empty, any enclave from an allowed signer is accepted."
      />
      <NumberField
        name="version"
        label="Lowest security version"
        min={0}
        max={65535}
        defaultValue={policy.version_min}
      />
      <fieldset>
        <legend>TCB statuses besides UpToDate</legend>
        {LESSER_STATUSES.map((status) => (
          <Checkbox key={status} name="statuses" value={status} defaultChecked={policy.tcb_statuses.includes(status)}>
            {status}
          </Checkbox>
        ))}
      </fieldset>
      <Checkbox name="is-strict" defaultChecked={Boolean(policy.advisories)}>
        Refuse a platform with any advisory that is not listed below
      </Checkbox>
      <Field
        name="advisories"
        label="Allowed advisories"
        defaultValue={policy.advisories?.join(", ")}
        placeholder="INTEL-SA-00615"
      />
    </>
  );
}

export function policyOf(values: FormValues): Policy {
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
