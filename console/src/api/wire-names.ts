// Some JSON fields keep their names from an earlier release. They get plain names when they are received, and their
// wire names again when they are sent.

/** A plain name must differ from the name of every field of the API. */
export const PLAIN_NAMES = {
  depose: "transfer-leadership",
  fill: "upload-to-draft",
  filling: "upload",
  found: "bootstrap",
  founded: "bootstrapped",
  lineage: "config_history",
  makeup: "claims",
  pieces: "chunks",
  place: "mount",
  recruits: "joining_nodes", // Only in the saved setup progress.
  reshape: "reconfigure",
  standing: "membership",
  statutes: "access_config",
  trouble: "alarm_kind",
} as const;
/** The cause of a view change that an administrator asked for. */
export const LEADERSHIP_TRANSFER = "deposed";
/** Users choose the names inside these fields, so those are never changed. */
const USER_FIELDS = ["modules", "rules"];

type PlainNames = typeof PLAIN_NAMES;
type WireNames = { [Name in keyof PlainNames as PlainNames[Name]]: Name };
type Renamed<T, Names> = T extends unknown[]
  ? { [Index in keyof T]: Renamed<T[Index], Names> }
  : T extends object
    ? { [Name in keyof T as Name extends keyof Names ? Names[Name] & string : Name]: Renamed<T[Name], Names> }
    : T;
export type Plain<T> = T extends Blob ? T : Renamed<T, PlainNames>;

const TO_PLAIN = new Map<string, string>(Object.entries(PLAIN_NAMES));
const TO_WIRE = new Map([...TO_PLAIN].map(([wire, plain]) => [plain, wire]));

export function fromWire<T>(value: T): Plain<T> {
  return rename(value, TO_PLAIN) as Plain<T>;
}

export function toWire<T>(value: T): Renamed<T, WireNames> {
  return rename(value, TO_WIRE) as Renamed<T, WireNames>;
}

function rename(value: unknown, names: Map<string, string>): unknown {
  if (Array.isArray(value)) return value.map((item) => rename(item, names));
  if (typeof value !== "object" || value === null || value instanceof Blob) return value;
  const renameField = ([name, field]: [string, unknown]): [string, unknown] =>
    USER_FIELDS.includes(name) ? [name, field] : [names.get(name) ?? name, rename(field, names)];
  return Object.fromEntries(Object.entries(value).map(renameField));
}
