import type { ReactElement } from "react";

import type { NodeInfo } from "../../api/types";
import { WithCluster } from "../../cluster/with-cluster";
import { useSession } from "../../session/session";
import { Page } from "../../ui/layout";
import { ClaimStep, KeyStep } from "./claiming";
import { AdministratorsStep, CertificateStep, DoneStep, RecoveryStep } from "./finishing";
import { NodesStep } from "./founding";
import type { Progress } from "./progress";

const TITLES = {
  key: "Your key",
  claim: "Claim",
  nodes: "Nodes",
  administrators: "Administrators",
  recovery: "Recovery",
  certificate: "Certificate",
  done: "Done",
};

export interface StepProps {
  home: NodeInfo;
  progress: Progress;
}

export function Setup(props: StepProps): ReactElement {
  const { steward } = useSession();
  const step = steward ? (props.progress.step ?? "claim") : "key";
  const place = Object.keys(TITLES).indexOf(step);
  return (
    <Page title="Set up a cluster" note="This browser remembers how far you are.">
      <ol className="steps">
        {Object.values(TITLES).map((title, index) => (
          <li key={title} className={index < place ? "past" : undefined} aria-current={index === place && "step"}>
            {title}
          </li>
        ))}
      </ol>
      {step === "key" && <KeyStep {...props} />}
      {step === "claim" && <ClaimStep {...props} />}
      {step === "nodes" && <NodesStep {...props} />}
      {place > 2 && (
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
