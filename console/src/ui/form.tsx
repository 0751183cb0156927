// Forms whose fields hold their own values until they are submitted.

import { Field as Base } from "@base-ui/react/field";
import { useMutation, useQueryClient } from "@tanstack/react-query";
import { type ComponentProps, isValidElement, type ReactElement, type ReactNode, useContext, useState } from "react";

import { errorMessage } from "../api/errors";
import { Button } from "./button";
import { Cancel, CloseDialogContext, DialogButton, type DialogButtonProps, DialogResult } from "./dialog";
import { Notice } from "./status";

export class FormValues {
  constructor(private readonly data: FormData) {}

  exact(name: string): string {
    return this.all(name)[0] ?? "";
  }

  text(name: string): string {
    return this.exact(name).trim();
  }

  number(name: string): number {
    return Number(this.text(name));
  }

  /** Splits the value at whitespace and commas. */
  words(name: string): string[] {
    return this.text(name).match(/[^\s,]+/g) ?? [];
  }

  all(name: string): string[] {
    return this.data.getAll(name).filter((value) => typeof value === "string");
  }

  has(name: string): boolean {
    return this.data.has(name);
  }

  files(name: string): File[] {
    return this.data.getAll(name).filter((value): value is File => value instanceof File && value.name !== "");
  }
}

/** A submit handler. It can show its progress by calling `onProgress`. */
export type Submit<Result> = (
  values: FormValues,
  onProgress: (progress: ReactNode) => void,
) => Promise<Result> | Result;

interface FormProps<Result> {
  children?: ReactNode;
  submitLabel: string;
  isDangerous?: boolean;
  /** If set, it is shown instead of the submit button. */
  disabledReason?: string | null;
  secondaryActions?: ReactNode;
  doneMessage?: string;
  onSubmit: Submit<Result>;
  /** By default a dialog shows the result if that is an element, and otherwise closes. */
  onDone?: (result: Result) => void;
}

export function Form<Result>(props: FormProps<Result>): ReactElement {
  const { children, submitLabel, isDangerous, disabledReason, secondaryActions, doneMessage } = props;
  const queries = useQueryClient();
  const closeDialog = useContext(CloseDialogContext);
  const [progress, setProgress] = useState<ReactNode>(null);
  const mutation = useMutation({
    mutationFn: async (values: FormValues) => props.onSubmit(values, setProgress),
    onSuccess: (result) => {
      if (props.onDone) props.onDone(result);
      else if (!isValidElement(result)) closeDialog?.();
    },
    onSettled: () => {
      setProgress(null);
      void queries.invalidateQueries();
    },
  });
  if (isValidElement(mutation.data)) return <DialogResult>{mutation.data}</DialogResult>;
  return (
    <form
      className="form"
      onSubmit={(event) => {
        event.preventDefault();
        // React bubbles events through portals, so a dialog's form would also submit the page's form.
        event.stopPropagation();
        if (!mutation.isPending && !disabledReason) mutation.mutate(new FormValues(new FormData(event.currentTarget)));
      }}
    >
      {children}
      {progress && <Notice tone="neutral">{progress}</Notice>}
      {mutation.isError && <Notice tone="bad">{errorMessage(mutation.error)}</Notice>}
      {mutation.isSuccess && doneMessage && <Notice tone="good">{doneMessage}</Notice>}
      {disabledReason && !mutation.isPending && <Notice tone="warning">{disabledReason}</Notice>}
      <div className="row">
        {(!disabledReason || mutation.isPending) && (
          <Button type="submit" look={isDangerous ? "danger" : "primary"} isBusy={mutation.isPending}>
            {submitLabel}
          </Button>
        )}
        {closeDialog ? <Cancel /> : secondaryActions}
      </div>
    </form>
  );
}

/** By default the submit button has the same label as the button that opens the dialog. */
export type FormDialogProps = DialogButtonProps & Omit<FormProps<unknown>, "submitLabel"> & { submitLabel?: string };

export function FormDialog({ submitLabel, ...props }: FormDialogProps): ReactElement {
  return (
    <DialogButton {...props}>
      <Form {...props} submitLabel={submitLabel ?? props.label} />
    </DialogButton>
  );
}

interface Labelled {
  name: string;
  label: string;
  hint?: ReactNode;
}

type InputProps = Labelled & Omit<ComponentProps<"input">, "name" | "children">;

export function Field({ label, hint, ...input }: InputProps): ReactElement {
  return (
    <LabelledField name={input.name} label={label} hint={hint}>
      <Base.Control render={<input autoComplete="off" spellCheck={false} {...input} />} />
    </LabelledField>
  );
}

export function NumberField(props: InputProps): ReactElement {
  return <Field type="number" required {...props} />;
}

export function TextArea({ defaultValue, ...labelled }: Labelled & { defaultValue?: string }): ReactElement {
  return (
    <LabelledField {...labelled}>
      <Base.Control render={<textarea className="mono" rows={3} spellCheck={false} defaultValue={defaultValue} />} />
    </LabelledField>
  );
}

interface Choice {
  /** Labels by value. Pairs keep their order even if the values are numbers. */
  options: Record<string, string> | [string, string][];
  value?: string;
  defaultValue?: string;
  onChange?: (value: string) => void;
}

export function Select({ name, label, hint, ...choice }: Labelled & Choice): ReactElement {
  return (
    <LabelledField name={name} label={label} hint={hint}>
      <Base.Control render={selectElement(choice)} />
    </LabelledField>
  );
}

/** A select outside a form. Its label is not visible. */
export function InlineSelect({ label, ...choice }: Choice & { label: string }): ReactElement {
  return selectElement({ ...choice, "aria-label": label });
}

function selectElement({ options, onChange, ...select }: Choice & { "aria-label"?: string }): ReactElement {
  return (
    <select {...select} onChange={(event) => onChange?.(event.target.value)}>
      {(Array.isArray(options) ? options : Object.entries(options)).map(([value, text]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </select>
  );
}

export function Checkbox({ children, ...input }: ComponentProps<"input">): ReactElement {
  return (
    <label className="check">
      <input type="checkbox" {...input} />
      <span>{children}</span>
    </label>
  );
}

function LabelledField({ name, label, hint, children }: Labelled & { children: ReactNode }): ReactElement {
  return (
    <Base.Root className="field" name={name}>
      <Base.Label>{label}</Base.Label>
      {children}
      {hint && <Base.Description className="hint">{hint}</Base.Description>}
    </Base.Root>
  );
}
