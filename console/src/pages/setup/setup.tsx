import type { ReactElement } from "react";

import { WithCluster } from "../../cluster/with-cluster";
import { useSession } from "../../session/session";
import { Page } from "../../ui/layout";
import { NodesStep } from "./bootstrap";
import { ClaimStep, KeyStep } from "./claim-steps";
import { AdministratorsStep, CertificateStep, DoneStep, RecoveryStep } from "./final-steps";
import type { StepProps } from "./progress";

const TITLES = {
  key: "Your key",
  claim: "Claim",
  nodes: "Nodes",
  administrators: "Administrators",
  recovery: "Recovery",
  certificate: "Certificate",
  done: "Done",
};

export function Setup(props: StepProps): ReactElement {
  const { admin } = useSession();
  const step = admin ? (props.progress.step ?? "claim") : "key";
  const stepIndex = Object.keys(TITLES).indexOf(step);
  return (
    <Page title="Set up a cluster" note="Your progress is saved in this browser.">
      <ol className="steps">
        {Object.values(TITLES).map((title, index) => (
          <li
            key={title}
            className={index < stepIndex ? "past" : undefined}
            aria-current={index === stepIndex && "step"}
          >
            {title}
          </li>
        ))}
      </ol>
      {step === "key" && <KeyStep {...props} />}
      {step === "claim" && <ClaimStep {...props} />}
      {step === "nodes" && <NodesStep {...props} />}
      {stepIndex > 2 && (
        <WithCluster>
          {step === "administrators" && <AdministratorsStep {...props} />}
          {step === "recovery" && <RecoveryStep {...props} />}
          {step === "certificate" && <CertificateStep {...props} />}
          {step === "done" && <DoneStep {...props} />}
        </WithCluster>
      )}
    </Page>
  );
}
