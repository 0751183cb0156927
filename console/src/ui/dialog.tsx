// Modal dialogs, which explain an action and ask for confirmation.

import { Dialog as Base } from "@base-ui/react/dialog";
import { useIsMutating, useQueryClient } from "@tanstack/react-query";
import { isValidElement, type ReactElement, type ReactNode, useState } from "react";

import { Button, type ButtonVariant } from "./button";
import { Form, type Submit } from "./form";

interface DialogProps {
  title: string;
  children: ReactNode;
  onClose: () => void;
}

/** A dialog cannot be closed while its action runs, so that the user sees the outcome. */
export function Dialog({ title, children, onClose }: DialogProps): ReactElement {
  // Read when the key is pressed, because rendered state can still be "busy" when the outcome is already shown.
  const queries = useQueryClient();
  return (
    <Base.Root open disablePointerDismissal onOpenChange={() => queries.isMutating() > 0 || onClose()}>
      <Base.Portal>
        <Base.Backdrop className="backdrop" />
        <Base.Popup className="dialog">
          <Base.Title>{title}</Base.Title>
          {children}
        </Base.Popup>
      </Base.Portal>
    </Base.Root>
  );
}

export function Cancel(): ReactElement | null {
  return useIsMutating() > 0 ? null : <Base.Close className="button plain">Cancel</Base.Close>;
}

export interface Opener {
  label: string;
  /** By default it is `name`, or else `label`. */
  title?: string;
  /** The accessible name of the button that opens the dialog, if its label is not enough. */
  name?: string;
  look?: ButtonVariant;
}

export function DialogButton(props: Opener & { children: (close: () => void) => ReactNode }): ReactElement {
  const { label, name, title = name ?? label, look, children } = props;
  const [isOpen, setOpen] = useState(false);
  const close = (): void => setOpen(false);
  return (
    <>
      <Button look={look} name={name} onClick={() => setOpen(true)}>
        {label}
      </Button>
      {isOpen && (
        <Dialog title={title} onClose={close}>
          {children(close)}
        </Dialog>
      )}
    </>
  );
}

interface Request {
  children?: ReactNode;
  submitLabel: string;
  isDangerous?: boolean;
  disabledReason?: string | null;
  /** If it returns an element, the dialog shows that element afterwards. */
  onSubmit: Submit<unknown>;
}

/** By default the submit button has the same label as the button that opens the dialog. */
export type FormDialogProps = Opener & Omit<Request, "submitLabel"> & { submitLabel?: string };

export function FormDialog({
  label,
  title,
  name,
  look,
  submitLabel = label,
  ...request
}: FormDialogProps): ReactElement {
  return (
    <DialogButton label={label} title={title} name={name} look={look}>
      {(close) => <DialogForm {...request} submitLabel={submitLabel} close={close} />}
    </DialogButton>
  );
}

export function DialogForm({ isDangerous, close, ...form }: Request & { close: () => void }): ReactElement {
  const [result, setResult] = useState<ReactElement | null>(null);
  if (result) {
    return (
      <div className="form">
        {result}
        <div className="row">
          <Base.Close className="button primary" autoFocus>
            Done
          </Base.Close>
        </div>
      </div>
    );
  }
  const onDone = (given: unknown): void => (isValidElement(given) ? setResult(given) : close());
  return <Form {...form} look={isDangerous ? "danger" : "primary"} secondaryActions={<Cancel />} onDone={onDone} />;
}
