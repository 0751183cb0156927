//! Commands that manage sites. They are signed by an administrator, or come from a route below
//! `/_troika/`. An empty host means the default site.

use serde::{Deserialize, Serialize};
use troika_operations::settings::{SettingsChange, SiteSettings};
use troika_operations::site::{FolderId, Rules, SiteSummary};
use troika_operations::txn;
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;

use crate::site::{
    CertificateSource, CertificateToken, HostCertificateInput, HostSummary, IssuedCertificate,
    PageDigest, TokenRights, TokenSummary,
};
use crate::{AppCommand, AppCommandResult, Blob, KeyCommand, KeyListing};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum SiteCommand {
    Describe {
        host: String,
    },
    /// Up to 5,000 entries of a folder.
    List {
        host: String,
        path: String,
    },
    ListTokens,

    CreateToken(TokenRights),
    /// Creates a token whose clients sign in with a certificate.
    CreateCertificate(CertificateToken),
    RenewCertificate {
        name: String,
        source: CertificateSource,
    },
    RevokeToken(String),
    ChangeSettings(SettingsChange),
    BeginDraft {
        host: String,
    },
    /// Here and in the next two commands, `make_public` lists the private folders that may become
    /// public.
    Publish {
        host: String,
        draft: FolderId,
        #[serde(default)]
        make_public: Vec<String>,
    },
    /// Without `to`, rolls back to the previous release.
    RollBack {
        host: String,
        to: Option<FolderId>,
        #[serde(default)]
        make_public: Vec<String>,
    },
    SetRules {
        host: String,
        rules: Rules,
        #[serde(default)]
        make_public: Vec<String>,
    },
    DeleteRelease {
        host: String,
        release: FolderId,
    },
    /// If the host already exists, replaces its certificate.
    AddHost {
        name: String,
        certificate: HostCertificateInput,
    },
    RemoveHost(String),

    /// Uploads to a draft. Draft numbers are never reused, so this needs no serial.
    Fill {
        host: String,
        draft: FolderId,
        filling: DraftUpload,
    },

    Keys(KeyCommand),
    Apps(AppCommand),
    Transactions(TransactionCommand),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum TransactionCommand {
    List,
    Abort(txn::TxnId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum DraftUpload {
    Rules(Rules),
    /// Up to 256 live pages to copy into the draft.
    Keep(Vec<PageDigest>),
    /// Up to 256 chunks. The chunks of one page must go to one node, in order.
    Pieces(Vec<PageChunk>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct PageChunk {
    pub path: String,
    pub offset: u64,
    /// 256 KiB. The last chunk may be shorter.
    pub bytes: Blob,
    /// The whole page's SHA-256, sent with its last chunk.
    pub sha256: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum SiteCommandResult {
    Done,
    /// A new host was added.
    Created,
    Settings(SiteSettings),
    Described {
        site: SiteSummary,
        hosts: Vec<HostSummary>,
    },
    Listing {
        entries: Vec<FolderEntry>,
        has_more: bool,
    },
    Tokens(Vec<TokenSummary>),
    Token(String),
    Certificate(IssuedCertificate),
    Draft(FolderId),
    /// The paths that could not be kept.
    Missing(Vec<String>),
    Keys(KeyListing),
    Apps(AppCommandResult),
    Transactions(txn::TxnListing),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct FolderEntry {
    pub name: String,
    pub modified: UnixMs,
    /// Null for a folder, as is `content_type`.
    pub bytes: Option<u64>,
    pub content_type: Option<String>,
}

impl SiteCommand {
    pub fn is_read_only(&self) -> bool {
        match self {
            Self::Keys(command) => command.is_read_only(),
            Self::Apps(command) => command.is_read_only(),
            Self::Transactions(command) => *command == TransactionCommand::List,
            _ => matches!(self, Self::Describe { .. } | Self::List { .. } | Self::ListTokens),
        }
    }
}
