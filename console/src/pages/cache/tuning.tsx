import type { ReactElement } from "react";

import type { SiteSettings } from "../../api/types";
import { useObstacle } from "../../cluster/obstacles";
import { useSteward } from "../../session/session";
import { Choice, Field, Form, type Values } from "../../ui/form";
import { Card } from "../../ui/layout";
import { Empty } from "../../ui/notice";

const MIB = 1024 * 1024;
const MODES: [SiteSettings["cache_mode"], string][] = [
  ["auto", "Auto: by the miss rate"],
  ["on", "On"],
  ["off", "Off: order all reads"],
];

interface Props {
  settings: SiteSettings | null | undefined;
  suggested: number | null;
}

export function Tuning({ settings, suggested }: Props): ReactElement {
  const [steward, obstacle] = [useSteward(), useObstacle("quorum")];
  if (!settings) {
    return (
      <Card title="Settings">
        <Empty>No node has read them since it started.</Empty>
      </Card>
    );
  }
  const { cache_mode, cache_threshold_percent, cache_window_ms, cache_bytes } = settings;
  const apply = async (values: Values): Promise<void> => {
    // Only what was edited, so that another administrator's change to the rest stays.
    const edited = <T,>(value: T, old: T): T | null => (value === old ? null : value);
    const change = {
      cache_mode: edited(MODES.find(([mode]) => mode === values.text("mode"))?.[0], cache_mode),
      cache_threshold_percent: edited(values.number("threshold"), cache_threshold_percent),
      cache_window_ms: edited(values.number("window"), cache_window_ms),
      cache_bytes: edited(Math.round(values.number("size") * MIB), cache_bytes),
    };
    if (Object.values(change).some((value) => value !== null)) await steward.changeSite({ "change-settings": change });
  };
  const hint =
    suggested === null
      ? "There is a suggestion once reads have gone both ways."
      : `The cache stops saving time at about ${suggested}%.`;
  const number = { type: "number", required: true };
  return (
    <Card title="Settings" note="Every node follows them within a second.">
      <Form submitLabel="Apply" obstacle={obstacle} doneMessage="Applied." onSubmit={apply}>
        <div className="pair" key={JSON.stringify(settings)}>
          <Choice name="mode" label="Mode" options={MODES} defaultValue={cache_mode} />
          <Field
            name="threshold"
            label="Threshold, %"
            hint={hint}
            min={0}
            max={100}
            defaultValue={cache_threshold_percent}
            {...number}
          />
          <Field
            name="window"
            label="Window, ms"
            min={100}
            max={3_600_000}
            defaultValue={cache_window_ms}
            {...number}
          />
          <Field
            name="size"
            label="Size, MiB"
            min={0}
            max={16_384}
            step="any"
            defaultValue={cache_bytes / MIB}
            {...number}
          />
        </div>
      </Form>
    </Card>
  );
}
