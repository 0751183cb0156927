// Formats numbers, sizes and times for display.

export const NONE = "–";

export function count(value: number | null | undefined): string {
  if (value == null) return NONE;
  return value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 10 ? 1 : 0 });
}

export function plural(number: number, noun: string): string {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function percent(value: number | null | undefined): string {
  return value == null ? NONE : `${Math.round(value)}%`;
}

export function duration(ms: number | null | undefined): string {
  if (ms == null) return NONE;
  if (ms < 1000) return `${ms.toLocaleString("en", { maximumSignificantDigits: ms < 100 ? 2 : 3 })} ms`;
  if (ms < 120_000) return `${count(ms / 1000)} s`;
  if (ms < 2 * 3_600_000) return `${count(ms / 60_000)} min`;
  return ms < 2 * 86_400_000 ? plural(ms / 3_600_000, "hour") : plural(Math.round(ms / 86_400_000), "day");
}

export function size(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${count(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power] ?? ""}`;
}

export function timeOfDay(time: number): string {
  return new Date(time).toLocaleTimeString("en-GB");
}

/** In the browser's time zone. */
export function dateTime(time: number | string): string {
  return new Date(time).toLocaleString("sv");
}

export function numbered(noun: string, numbers: number[], type: Intl.ListFormatType = "conjunction"): string {
  return `${noun}${numbers.length === 1 ? "" : "s"} ${new Intl.ListFormat("en-GB", { type }).format(numbers.map(String))}`;
}

export function nodeList(ids: number[]): string {
  return numbered("node", ids);
}
