import type { ReactElement } from "react";

import { type AppMount, type AppSummary, variant } from "../../api/types";
import { QuorumDialog } from "../../cluster/quorum-dialog";
import { useSiteQuery } from "../../cluster/site-query";
import { useAdminClient } from "../../session/session";
import { Checkbox, Field, type FormValues, Select, TextArea } from "../../ui/form";
import { plural } from "../../ui/format";
import { VersionSelect } from "../../ui/version-select";
import { readCode } from "./code";

export function nameOf({ host, at }: AppMount): string {
  return host + at;
}

export function Deploy({ mount }: { mount?: AppMount }): ReactElement {
  const admin = useAdminClient();
  const title = mount ? `Deploy to ${nameOf(mount)}` : "Deploy an app";
  const deploy = async (values: FormValues): Promise<ReactElement> => {
    const code = await readCode([...values.files("files"), ...values.files("folder")]);
    const deploy = { mount: mount ?? { host: values.text("host"), at: values.text("at") }, code };
    const [app] = variant(variant(await admin.changeSite({ apps: { deploy } }, true), "apps"), "apps");
    return <p>{app && `Version ${app.live.number} is live at ${nameOf(app.mount)}.`}</p>;
  };
  return (
    <QuorumDialog
      label={mount ? "Deploy" : title}
      name={title}
      look={mount ? "plain" : "primary"}
      submitLabel="Deploy"
      onSubmit={deploy}
    >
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
  const [admin, title] = [useAdminClient(), `Roll ${nameOf(mount)} back`];
  const others = versions.filter(({ number }) => number !== live.number).toReversed();
  return (
    <QuorumDialog
      label="Roll back"
      name={title}
      isDangerous
      disabledReason={others.length > 0 ? null : "No other version is kept."}
      onSubmit={(values) => admin.changeSite({ apps: { "roll-back": { mount, to: Number(values.text("to")) } } })}
    >
      <VersionSelect
        label="Version"
        versions={others.map(({ number, deployed }) => [number, deployed])}
        previous={previous?.number}
      />
      <p>This version goes live immediately. Keys and secrets stay as they are.</p>
    </QuorumDialog>
  );
}

export function SetSecret({ app: { mount, secrets } }: { app: AppSummary }): ReactElement {
  const [admin, title] = [useAdminClient(), `Secrets of ${nameOf(mount)}`];
  const set = (values: FormValues): Promise<unknown> => {
    const value = values.has("delete") ? null : values.exact("value").replaceAll("\r\n", "\n");
    if (value === "") throw new Error("A secret needs a value.");
    return admin.changeSite({ apps: { "set-secret": { mount, name: values.text("name"), value } } }, true);
  };
  return (
    <QuorumDialog label="Secrets" name={title} submitLabel="Save" onSubmit={set}>
      <Field name="name" label="Name" hint="The app reads it as env.NAME." required />
      <TextArea name="value" label="Value" hint="It is never shown again." />
      {secrets.length > 0 && <Checkbox name="delete">Delete this secret instead</Checkbox>}
    </QuorumDialog>
  );
}

export function Remove({ app: { mount, keys } }: { app: AppSummary }): ReactElement {
  const [admin, title] = [useAdminClient(), `Remove ${nameOf(mount)}`];
  return (
    <QuorumDialog
      label="Remove"
      name={title}
      isDangerous
      onSubmit={(values) => admin.changeSite({ apps: { remove: { mount, with_data: values.has("data") } } })}
    >
      <p>Its code and secrets are deleted, and the site answers at its path again.</p>
      {keys > 0 && (
        <Checkbox name="data" required>
          Permanently delete its {plural(keys, "key")}
        </Checkbox>
      )}
    </QuorumDialog>
  );
}
