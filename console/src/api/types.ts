// The API's types, generated from openapi.json. No other file refers to the generated names.

import type { components, paths } from "./schema";
import type { Plain } from "./wire-names";

type WireSchemas = components["schemas"];
type Schemas = Plain<WireSchemas>;

export type Paths = paths;

export type Action = Schemas["AdminAction"];
export type Activity = Schemas["Activity"];
export type Addresses = Schemas["Addresses"];
export type AlarmKind = Schemas["AlarmKind"];
export type AppCode = Schemas["AppCode"];
export type AppLogLine = Schemas["AppLogLine"];
export type AppMount = Schemas["MountPoint"];
export type Appraisal = Schemas["Appraisal"];
export type AppSummary = Schemas["AppSummary"];
export type AttestationClaims = Schemas["AttestationClaims"];
export type AuditEntry = Schemas["AuditEntry"];
export type CertificateSource = Schemas["CertificateSource"];
export type ClusterSpec = Schemas["ClusterSpec"];
export type ClusterStatus = Schemas["ClusterStatus"];
export type Command = WireSchemas["AdminCommand"];
export type DraftUpload = Schemas["DraftUpload"];
export type Event = Schemas["NodeEvent"];
export type FolderEntry = Schemas["FolderEntry"];
export type KeyEntry = Schemas["KeyEntry"];
export type Machine = Schemas["Machine"];
export type Mode = Schemas["Mode"];
export type NodeInfo = Schemas["NodeInfo"];
export type NodeStatus = Schemas["NodeStatus"];
export type Outcome = Schemas["CommandResult"];
export type PageChunk = Schemas["PageChunk"];
export type Policy = Schemas["Policy"];
export type Recovery = Schemas["RecoveryConfig"];
export type RefusalKind = Schemas["CommandErrorKind"];
export type Rules = Schemas["Rules"];
export type Sample = Schemas["ActivitySample"];
export type SealedCommand = Schemas["SealedCommand"];
export type SignedCommand = Schemas["SignedCommand"];
export type SiteCommand = Schemas["SiteCommand"];
export type SiteOutcome = Schemas["SiteCommandResult"];
export type SiteSettings = Schemas["SiteSettings"];
export type SiteSummary = Schemas["SiteSummary"];
export type StartProposal = Schemas["StartProposal"];
export type TcbStatus = Schemas["TcbStatus"];
export type TokenRights = Schemas["TokenRights"];
export type TokenSummary = Schemas["TokenSummary"];
export type TransactionSummary = Schemas["TransactionSummary"];
export type ViewChangeCause = Schemas["SuspicionCause"];
