import type { ReactElement } from "react";

import type { SiteSettings } from "../../api/types";
import { useCluster, useDisabledReason } from "../../cluster/cluster";
import { Card, Empty, Form, type FormValues, NumberField, Select } from "../../ui";

const MIB = 1024 * 1024;
const MODES = { auto: "Auto: by the miss rate", on: "On", off: "Off: order all reads" };

interface Props {
  settings: SiteSettings | null | undefined;
  suggested: number | null;
}

export function CacheSettings({ settings, suggested }: Props): ReactElement {
  const { admin } = useCluster();
  const disabledReason = useDisabledReason("quorum");
  if (!settings) {
    return (
      <Card title="Settings">
        <Empty>No node has loaded the settings since it started.</Empty>
      </Card>
    );
  }
  const { cache_mode, cache_threshold_percent, cache_window_ms, cache_bytes } = settings;
  const apply = async (values: FormValues): Promise<void> => {
    // Only edited fields are sent, so another administrator's changes to the other fields are kept.
    const edited = <T,>(value: T, old: T): T | null => (value === old ? null : value);
    const change = {
      cache_mode: edited(values.text("mode") as SiteSettings["cache_mode"], cache_mode),
      cache_threshold_percent: edited(values.number("threshold"), cache_threshold_percent),
      cache_window_ms: edited(values.number("window"), cache_window_ms),
      cache_bytes: edited(Math.round(values.number("size") * MIB), cache_bytes),
    };
    if (Object.values(change).some((value) => value !== null)) await admin.changeSite({ "change-settings": change });
  };
  const hint =
    suggested === null
      ? "A threshold is suggested once both fast and ordered reads have been measured."
      : `The cache stops saving time at about ${suggested}%.`;
  return (
    <Card title="Settings" note="Every node applies them within a second.">
      <Form submitLabel="Apply" disabledReason={disabledReason} doneMessage="Applied." onSubmit={apply}>
        <div className="pair" key={JSON.stringify(settings)}>
          <Select name="mode" label="Mode" options={MODES} defaultValue={cache_mode} />
          <NumberField
            name="threshold"
            label="Threshold, %"
            hint={hint}
            min={0}
            max={100}
            defaultValue={cache_threshold_percent}
          />
          <NumberField name="window" label="Window, ms" min={100} max={3_600_000} defaultValue={cache_window_ms} />
          <NumberField name="size" label="Size, MiB" min={0} max={16_384} step="any" defaultValue={cache_bytes / MIB} />
        </div>
      </Form>
    </Card>
  );
}
