// Forms whose fields hold their own values until they are submitted.

import { Field as Base } from "@base-ui/react/field";
import { useMutation, useQueryClient } from "@tanstack/react-query";
import { type InputHTMLAttributes, type ReactElement, type ReactNode, useState } from "react";

import { inWords } from "../api/errors";
import { Button, type Look } from "./button";
import { Notice } from "./notice";

export class Values {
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

  /** Apart by spaces, commas or lines. */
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

/** Gets a way to say how far it is. */
export type Submit<Result> = (values: Values, tell: (progress: ReactNode) => void) => Promise<Result> | Result;

interface FormProps<Result> {
  children?: ReactNode;
  submitLabel: string;
  look?: Look;
  /** Why it cannot be submitted now. */
  obstacle?: string | null;
  beside?: ReactNode;
  doneMessage?: string;
  onSubmit: Submit<Result>;
  onDone?: (result: Result) => void;
}

export function Form<Result>(props: FormProps<Result>): ReactElement {
  const { children, submitLabel, look = "primary", obstacle, beside, doneMessage, onSubmit, onDone } = props;
  const queries = useQueryClient();
  const [progress, setProgress] = useState<ReactNode>(null);
  const mutation = useMutation({
    mutationFn: async (values: Values) => onSubmit(values, setProgress),
    onSuccess: (result) => onDone?.(result),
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
        // A dialog's form is inside the page's for React, though not in the document.
        event.stopPropagation();
        if (!mutation.isPending && !obstacle) mutation.mutate(new Values(new FormData(event.currentTarget)));
      }}
    >
      {children}
      {progress && <Notice tone="neutral">{progress}</Notice>}
      {mutation.isError && <Notice tone="bad">{inWords(mutation.error)}</Notice>}
      {mutation.isSuccess && doneMessage && <Notice tone="good">{doneMessage}</Notice>}
      {obstacle && !mutation.isPending && <Notice tone="warning">{obstacle}</Notice>}
      <div className="row">
        {(!obstacle || mutation.isPending) && (
          <Button type="submit" look={look} isBusy={mutation.isPending}>
            {submitLabel}
          </Button>
        )}
        {beside}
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
    <Frame name={input.name} label={label} hint={hint}>
      <Base.Control render={<input autoComplete="off" spellCheck={false} {...input} />} />
    </Frame>
  );
}

export function Lines({ defaultValue, ...labelled }: Labelled & { defaultValue?: string }): ReactElement {
  return (
    <Frame {...labelled}>
      <Base.Control render={<textarea className="mono" rows={3} spellCheck={false} defaultValue={defaultValue} />} />
    </Frame>
  );
}

interface ChoiceProps extends Labelled {
  /** Each value with its words. */
  options: [string, string][];
  defaultValue?: string;
  onChange?: (value: string) => void;
}

export function Choice({ options, defaultValue, onChange, ...labelled }: ChoiceProps): ReactElement {
  const select = (
    <select defaultValue={defaultValue} onChange={(event) => onChange?.(event.target.value)}>
      {options.map(([value, words]) => (
        <option key={value} value={value}>
          {words}
        </option>
      ))}
    </select>
  );
  return (
    <Frame {...labelled}>
      <Base.Control render={select} />
    </Frame>
  );
}

export function Check({ children, ...input }: InputHTMLAttributes<HTMLInputElement>): ReactElement {
  return (
    <label className="check">
      <input type="checkbox" {...input} />
      <span>{children}</span>
    </label>
  );
}

function Frame({ name, label, hint, children }: Labelled & { children: ReactNode }): ReactElement {
  return (
    <Base.Root className="field" name={name}>
      <Base.Label>{label}</Base.Label>
      {children}
      {hint && <Base.Description className="hint">{hint}</Base.Description>}
    </Base.Root>
  );
}
