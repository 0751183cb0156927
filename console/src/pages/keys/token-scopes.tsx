// The form fields and the table cells for a token's scope.

import { type ReactElement, type ReactNode, useState } from "react";

import type { TokenRights } from "../../api/types";
import { Field, type FormValues, NONE, Select } from "../../ui";

const SCOPES = { pages: "Pages", keys: "etcd's keys", app: "Deploying one app" };
const ACCESS = { read: "Read", write: "Read and write" };

export function ScopeFields(): ReactElement {
  const [scope, setScope] = useState("pages");
  return (
    <>
      <Select name="scope" label="For" options={SCOPES} onChange={setScope} />
      {scope !== "app" && <Select name="access" label="Access" options={ACCESS} />}
      {scope === "pages" && <Field name="prefix" label="Folder" defaultValue="/" required />}
      {scope === "keys" && <Field name="keys" label="Key prefix" hint="If empty, the token covers all keys." />}
      {scope === "app" && <Field name="app" label="The app's path" placeholder="/api" required />}
      {scope === "pages" && <Field name="host" label="Host" hint="If empty, the token covers every site." />}
      {scope === "app" && <Field name="host" label="Host" hint="If empty, the app is on the default site." />}
    </>
  );
}

export function rightsOf(values: FormValues): TokenRights {
  const scope = values.text("scope");
  return {
    name: values.text("name"),
    access: values.text("access") === "write" ? "write" : "read",
    prefix: scope === "pages" ? values.text("prefix") : null,
    keys: scope === "keys" ? values.exact("keys") : null,
    app: scope === "app" ? values.text("app") : null,
    host: values.text("host") || null,
  };
}

export function pagesOf({ access, prefix, host }: TokenRights): ReactNode {
  if (prefix == null) return NONE;
  return (
    <>
      {ACCESS[access]} <code>{prefix}</code> of {host ?? "every site"}
    </>
  );
}

export function keysOf({ access, keys }: TokenRights): ReactNode {
  if (keys == null) return NONE;
  if (keys === "") return `${ACCESS[access]} all`;
  return (
    <>
      {ACCESS[access]} <code>{typeof keys === "string" ? keys : `${keys.base64} (base64)`}</code>…
    </>
  );
}

export function appOf({ app, host }: TokenRights): ReactNode {
  if (app == null) return NONE;
  return (
    <>
      Deploy <code>{(host ?? "") + app}</code>
    </>
  );
}
