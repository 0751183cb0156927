import { Progress as Bar } from "@base-ui/react/progress";
import { type DragEvent, type ReactElement, useRef, useState } from "react";

import { errorMessage } from "../../api/errors";
import type { SiteSummary } from "../../api/types";
import { useCluster, useDisabledReason } from "../../cluster/cluster";
import { Button, Checkbox, count, Dialog, Form, Notice, plural, size, type Submit } from "../../ui";
import { bytesOf, deploy, type Progress } from "./deploy";
import { chosenFolder, droppedFolder, type Folder } from "./folder";
import { foldersMadePublic } from "./rules-file";

export function DropZone({ site }: { site: SiteSummary }): ReactElement {
  const input = useRef<HTMLInputElement>(null);
  const [folder, setFolder] = useState<Folder | null>(null);
  const [failure, setFailure] = useState<string | null>(null);
  const [isOver, setOver] = useState(false);
  const take = (reading: Promise<Folder>): void => {
    setFailure(null);
    reading.then(setFolder, (error: unknown) => setFailure(errorMessage(error)));
  };
  const hover = (event: DragEvent): void => {
    event.preventDefault();
    setOver(event.type === "dragover");
  };
  const drop = (event: DragEvent): void => {
    hover(event);
    take(droppedFolder([...event.dataTransfer.items].flatMap((item) => item.webkitGetAsEntry() ?? [])));
  };
  return (
    <>
      <div className={isOver ? "drop over" : "drop"} onDragOver={hover} onDragLeave={hover} onDrop={drop}>
        <span>Drop a folder here to make it the site</span>
        <Button onClick={() => input.current?.click()}>Choose a folder</Button>
        <input
          ref={input}
          type="file"
          hidden
          {...{ webkitdirectory: "" }}
          onChange={({ target }) => {
            take(chosenFolder([...(target.files ?? [])]));
            target.value = "";
          }}
        />
      </div>
      {failure && <Notice tone="bad">{failure}</Notice>}
      {folder && <Deployment site={site} folder={folder} close={() => setFolder(null)} />}
    </>
  );
}

function Deployment({ site, folder, close }: { site: SiteSummary; folder: Folder; close: () => void }): ReactElement {
  const { admin } = useCluster();
  const { pages, hidden, rules } = folder;
  const exposed = rules ? foldersMadePublic(rules, site.rules, pages) : [];
  const submit: Submit<ReactElement> = async (values, onProgress) => {
    const makePublic = exposed.filter((path) => values.has(`public ${path}`));
    const show = (now: Progress): void => onProgress(<Meter {...now} />);
    const { release, uploaded, unchanged } = await deploy(admin, site.host, folder, show, makePublic);
    return <p>{`Release ${release} is live: ${count(uploaded)} uploaded, ${count(unchanged)} unchanged.`}</p>;
  };
  return (
    <Dialog title="Deploy this folder" onClose={close}>
      <Form submitLabel="Deploy" disabledReason={useDisabledReason("quorum")} onSubmit={submit}>
        <p>
          {plural(pages.length, "page")} of {size(bytesOf(pages))} replace all of {site.host || "the site"} in one step.
          Pages that are not in the folder are removed. You can roll back to the current release.
        </p>
        <p className="hint">
          {rules ? "Its troika.toml sets the rules." : "It has no troika.toml, so the rules are unchanged."}
          {hidden > 0 && ` Names that begin with a dot are left out: ${count(hidden)}.`}
        </p>
        {exposed.map((path) => (
          <Checkbox key={path} name={`public ${path}`} required>
            Make {path} public. It is private now, and troika.toml does not list it as private
          </Checkbox>
        ))}
        {!pages.some(({ path }) => path === "/index.html") && (
          <Notice tone="warning">It has no index.html at its top level.</Notice>
        )}
      </Form>
    </Dialog>
  );
}

function Meter({ doing, done, total }: Progress): ReactElement {
  return (
    <Bar.Root value={done} max={Math.max(1, total)}>
      <Bar.Label>{`${doing}: ${size(done)} of ${size(total)}`}</Bar.Label>
      <Bar.Track className="track">
        <Bar.Indicator />
      </Bar.Track>
    </Bar.Root>
  );
}
