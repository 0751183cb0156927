// Forms whose fields hold their own values until they are submitted.

import { Field as Base } from "@base-ui/react/field";
import { useMutation, useQueryClient } from "@tanstack/react-query";
import { type InputHTMLAttributes, type ReactElement, type ReactNode, useState } from "react";

import { errorMessage } from "../api/errors";
import { Button, type ButtonVariant } from "./button";
import { Notice } from "./notice";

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
  look?: ButtonVariant;
  /** If set, it is shown instead of the submit button. */
  disabledReason?: string | null;
  secondaryActions?: ReactNode;
  doneMessage?: string;
  onSubmit: Submit<Result>;
  onDone?: (result: Result) => void;
}

export function Form<Result>(props: FormProps<Result>): ReactElement {
  const { children, submitLabel, look = "primary", disabledReason, secondaryActions, doneMessage } = props;
  const queries = useQueryClient();
  const [progress, setProgress] = useState<ReactNode>(null);
  const mutation = useMutation({
    mutationFn: async (values: FormValues) => props.onSubmit(values, setProgress),
    onSuccess: (result) => props.onDone?.(result),
    onSettled: () => {
      setProgress(null);
      void queries.invalidateQueries();
    },
  });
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
          <Button type="submit" look={look} isBusy={mutation.isPending}>
            {submitLabel}
          </Button>
        )}
        {secondaryActions}
      </div>
    </form>
  );
}

interface Labelled {
  name: string;
  label: string;
  hint?: ReactNode;
}

type InputProps = Labelled & Omit<InputHTMLAttributes<HTMLInputElement>, "name" | "children">;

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

interface SelectProps extends Labelled {
  /** Pairs of a value and its label. */
  options: [string, string][];
  defaultValue?: string;
  onChange?: (value: string) => void;
}

export function Select({ options, defaultValue, onChange, ...labelled }: SelectProps): ReactElement {
  const select = (
    <select defaultValue={defaultValue} onChange={(event) => onChange?.(event.target.value)}>
      {options.map(([value, text]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </select>
  );
  return (
    <LabelledField {...labelled}>
      <Base.Control render={select} />
    </LabelledField>
  );
}

export function Checkbox({ children, ...input }: InputHTMLAttributes<HTMLInputElement>): ReactElement {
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
