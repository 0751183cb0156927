import type { ReactElement } from "react";

import { FormDialog, type FormDialogProps } from "../ui/dialog";
import { useDisabledReason } from "./disabled-reason";

/** A dialog for a change that needs a quorum and the right to make changes. */
export function QuorumDialog({ disabledReason, ...props }: FormDialogProps): ReactElement {
  return <FormDialog {...props} disabledReason={useDisabledReason("quorum") ?? disabledReason} />;
}
