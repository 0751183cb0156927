// Modal dialogs.

import { Dialog as Base } from "@base-ui/react/dialog";
import { useIsMutating, useQueryClient } from "@tanstack/react-query";
import { createContext, type ReactElement, type ReactNode, useState } from "react";

import { Button, type ButtonVariant } from "./button";

/** Closes the enclosing dialog. Null outside a dialog. */
export const CloseDialogContext = createContext<(() => void) | null>(null);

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
          <CloseDialogContext value={onClose}>{children}</CloseDialogContext>
        </Base.Popup>
      </Base.Portal>
    </Base.Root>
  );
}

export function Cancel(): ReactElement | null {
  return useIsMutating() > 0 ? null : <Base.Close className="button plain">Cancel</Base.Close>;
}

export interface DialogButtonProps {
  label: string;
  /** By default it is `name`, or else `label`. */
  title?: string;
  /** The accessible name of the button that opens the dialog, if its label is not enough. */
  name?: string;
  look?: ButtonVariant;
  children: ReactNode;
}

export function DialogButton({ label, name, title = name ?? label, look, children }: DialogButtonProps): ReactElement {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <Button look={look} name={name} onClick={() => setOpen(true)}>
        {label}
      </Button>
      {isOpen && (
        <Dialog title={title} onClose={() => setOpen(false)}>
          {children}
        </Dialog>
      )}
    </>
  );
}

export function DialogResult({ children }: { children: ReactNode }): ReactElement {
  return (
    <div className="form">
      {children}
      <div className="row">
        <Base.Close className="button primary" autoFocus>
          Done
        </Base.Close>
      </div>
    </div>
  );
}
