// The API's types, generated from openapi.json. No other file refers to the generated names.

import type { components, paths } from "./schema";

type Schemas = components["schemas"];

export type Paths = paths;

export type Action = Schemas["Action"];
export type Activity = Schemas["Activity"];
export type Addresses = Schemas["Addresses"];
export type AlarmKind = Schemas["Trouble"];
export type AppCode = Schemas["Code"];
export type AppLogLine = Schemas["AppLogLine"];
export type AppMount = Schemas["Place"];
export type Appraisal = Schemas["Appraisal"];
export type AppSummary = Schemas["AppSummary"];
export type AttestationClaims = Schemas["Makeup"];
export type AuditEntry = Schemas["AuditEntry"];
export type ClusterSpec = Schemas["Draft"];
export type ClusterStatus = Schemas["ClusterStatus"];
export type Command = Schemas["Command"];
export type DraftUpload = Schemas["Filling"];
export type Event = Schemas["Event"];
export type FolderEntry = Schemas["FolderEntry"];
export type KeyEntry = Schemas["KeyEntry"];
export type Machine = Schemas["Machine"];
export type Mode = Schemas["Mode"];
export type NodeInfo = Schemas["NodeInfo"];
export type NodeStatus = Schemas["NodeStatus"];
export type Outcome = Schemas["Outcome"];
export type PageChunk = Schemas["Piece"];
export type Policy = Schemas["Policy"];
export type Recovery = Schemas["Recovery"];
export type RefusalKind = Schemas["RefusalKind"];
export type Rules = Schemas["Rules"];
export type Sample = Schemas["Sample"];
export type SealedCommand = Schemas["Letter"];
export type SignedCommand = Schemas["SignedCommand"];
export type SiteCommand = Schemas["SiteCommand"];
export type SiteOutcome = Schemas["SiteOutcome"];
export type SiteSettings = Schemas["SiteSettings"];
export type SiteSummary = Schemas["SiteSummary"];
export type StartProposal = Schemas["Proposal"];
export type TcbStatus = Schemas["TcbStatus"];
export type TokenRights = Schemas["TokenRights"];
export type TransactionSummary = Schemas["TransactionSummary"];
export type ViewChangeCause = Schemas["Cause"];

type Variant<Union> = Union extends object ? keyof Union : never;
type Contents<Union, Name extends PropertyKey> = Union extends Record<Name, infer Value> ? Value : never;

/** Returns the payload of a tagged union, and throws if it has another tag. */
export function variant<Union, Name extends Variant<Union>>(answer: Union, name: Name): Contents<Union, Name> {
  if (typeof answer !== "object" || answer === null || !(name in answer)) {
    throw new Error("The node's response was lost. Check whether the change was made before you try again.");
  }
  return (answer as Record<Name, Contents<Union, Name>>)[name];
}
