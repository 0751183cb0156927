import type { ReactElement } from "react";

import { WithCluster } from "../../cluster/with-cluster";
import { useSession } from "../../session/session";
import { Page } from "../../ui";
import { NodesStep } from "./bootstrap";
import { ClaimStep, KeyStep } from "./claim-steps";
import { AdministratorsStep, CertificateStep, DoneStep, RecoveryStep } from "./final-steps";
import type { StepProps } from "./progress";

const STEPS = {
  key: { title: "Your key", Step: KeyStep, needsCluster: false },
  claim: { title: "Claim", Step: ClaimStep, needsCluster: false },
  nodes: { title: "Nodes", Step: NodesStep, needsCluster: false },
  administrators: { title: "Administrators", Step: AdministratorsStep, needsCluster: true },
  recovery: { title: "Recovery", Step: RecoveryStep, needsCluster: true },
  certificate: { title: "Certificate", Step: CertificateStep, needsCluster: true },
  done: { title: "Done", Step: DoneStep, needsCluster: true },
};

export function Setup(props: StepProps): ReactElement {
  const step = useSession().admin ? (props.progress.step ?? "claim") : "key";
  const current = Object.keys(STEPS).indexOf(step);
  const { Step, needsCluster } = STEPS[step];
  const content = <Step {...props} />;
  return (
    <Page title="Set up a cluster" note="Your progress is saved in this browser.">
      <ol className="steps">
        {Object.values(STEPS).map(({ title }, index) => (
          <li key={title} className={index < current ? "past" : undefined} aria-current={index === current && "step"}>
            {title}
          </li>
        ))}
      </ol>
      {needsCluster ? <WithCluster>{content}</WithCluster> : content}
    </Page>
  );
}
