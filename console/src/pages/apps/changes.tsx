import type { ReactElement } from "react";

import type { AdminClient } from "../../api/admin-client";
import type { AppMount, AppSummary } from "../../api/types";
import { variant } from "../../api/variant";
import { useCluster } from "../../cluster/cluster";
import { ConfirmDialog, QuorumDialog, RollBackDialog } from "../../cluster/dialogs";
import { useSiteQuery } from "../../cluster/queries";
import { Checkbox, Field, type FormValues, plural, Select, TextArea } from "../../ui";
import { readCode } from "./code";

export function nameOf({ host, at }: AppMount): string {
  return host + at;
}

export function Deploy({ mount }: { mount?: AppMount }): ReactElement {
  const { admin } = useCluster();
  const title = mount ? `Deploy to ${nameOf(mount)}` : "Deploy an app";
  const button = mount ? { label: "Deploy" } : ({ label: title, look: "primary" } as const);
  const deploy = async (values: FormValues): Promise<ReactElement> => {
    const code = await readCode([...values.files("files"), ...values.files("folder")]);
    const deploy = { mount: mount ?? { host: values.text("host"), at: values.text("at") }, code };
    const [app] = variant(variant(await admin.changeSite({ apps: { deploy } }, true), "apps"), "apps");
    return <p>{app && `Version ${app.live.number} is live at ${nameOf(app.mount)}.`}</p>;
  };
  return (
    <QuorumDialog {...button} name={title} submitLabel="Deploy" onSubmit={deploy}>
      {!mount && <MountFields />}
      <Field name="files" label="Modules" type="file" accept=".js,.mjs,.json" multiple />
      <Field name="folder" label="Or a folder" type="file" {...{ webkitdirectory: "" }} />
      <p className="hint">An existing app keeps its keys and secrets, and you can roll back to its old code.</p>
    </QuorumDialog>
  );
}

function MountFields(): ReactElement {
  const hosts = useSiteQuery({ describe: { host: "" } }, "described").data?.hosts;
  const sites = (hosts ?? []).map(({ name }): [string, string] => [name, name]);
  return (
    <>
      {sites.length > 0 && <Select name="host" label="Site" options={[["", "Default site"], ...sites]} />}
      <Field
        name="at"
        label="Path"
        hint="The app handles all requests at and below this path, instead of the site."
        placeholder="/api"
        required
      />
    </>
  );
}

export function RollBack({ app: { mount, live, previous, versions } }: { app: AppSummary }): ReactElement {
  return (
    <RollBackDialog
      name={`Roll ${nameOf(mount)} back`}
      noun="Version"
      kept={versions.map(({ number, deployed }) => [number, deployed])}
      live={live.number}
      previous={previous?.number}
      commandFor={(to) => ({ apps: { "roll-back": { mount, to } } })}
    >
      This version goes live immediately. Keys and secrets stay as they are.
    </RollBackDialog>
  );
}

export function SetSecret({ app: { mount, secrets } }: { app: AppSummary }): ReactElement {
  const { admin } = useCluster();
  const set = (values: FormValues): Promise<unknown> => {
    const value = values.has("delete") ? null : values.exact("value").replaceAll("\r\n", "\n");
    if (value === "") throw new Error("A secret needs a value.");
    return admin.changeSite({ apps: { "set-secret": { mount, name: values.text("name"), value } } }, true);
  };
  return (
    <QuorumDialog label="Secrets" name={`Secrets of ${nameOf(mount)}`} submitLabel="Save" onSubmit={set}>
      <Field name="name" label="Name" hint="The app reads it as env.NAME." required />
      <TextArea name="value" label="Value" hint="It is never shown again." />
      {secrets.length > 0 && <Checkbox name="delete">Delete this secret instead</Checkbox>}
    </QuorumDialog>
  );
}

export function Remove({ app: { mount, keys } }: { app: AppSummary }): ReactElement {
  const remove = (admin: AdminClient, values: FormValues): Promise<unknown> =>
    admin.changeSite({ apps: { remove: { mount, with_data: values.has("data") } } });
  return (
    <ConfirmDialog label="Remove" target={nameOf(mount)} onConfirm={remove}>
      <p>Its code and secrets are deleted, and the site answers at its path again.</p>
      {keys > 0 && (
        <Checkbox name="data" required>
          Permanently delete its {plural(keys, "key")}
        </Checkbox>
      )}
    </ConfirmDialog>
  );
}
