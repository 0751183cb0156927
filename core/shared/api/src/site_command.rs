//! The commands to the sites. An administrator signs one, or a route below `/_troika/` stands for
//! it. An empty host is the default site.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_operations::site::{FolderId, Rules, SettingsChange, SiteSettings, SiteSummary};
use troika_operations::txn;
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;

use crate::site::{HostOrder, HostSummary, PageDigest, TokenRights};
use crate::{AppCommand, AppOutcome, Blob, KeyCommand, KeyListing};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    RevokeToken(String),
    ChangeSettings(SettingsChange),
    BeginDraft {
        host: String,
    },
    /// Each of the next three takes the private folders that may stop being so.
    Publish {
        host: String,
        draft: FolderId,
        #[serde(default)]
        make_public: Vec<String>,
    },
    /// Without `to`, to the release that the live one replaced.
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
    /// For a name that is there, it replaces the certificate.
    AddHost {
        name: String,
        certificate: HostOrder,
    },
    RemoveHost(String),

    /// A draft's number is never used twice, so this needs no serial.
    Fill {
        host: String,
        draft: FolderId,
        filling: DraftUpload,
    },

    Keys(KeyCommand),
    Apps(AppCommand),
    Transactions(TransactionCommand),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum TransactionCommand {
    List,
    Abort(txn::Id),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum DraftUpload {
    Rules(Rules),
    /// Up to 256 live pages.
    Keep(Vec<PageDigest>),
    /// Up to 256. The pieces of one page go to one node, in order.
    Pieces(Vec<PageChunk>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageChunk {
    pub path: String,
    pub offset: u64,
    /// 256 KiB, or up to that in the last piece.
    pub bytes: Blob,
    /// Of the whole page, with its last piece.
    pub sha256: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SiteOutcome {
    Done,
    /// A host that was not there.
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
    Tokens(Vec<TokenRights>),
    Token(String),
    Draft(FolderId),
    /// The paths that could not be kept.
    Missing(Vec<String>),
    Keys(KeyListing),
    Apps(AppOutcome),
    Transactions(txn::Listing),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FolderEntry {
    pub name: String,
    pub modified: UnixMs,
    /// A folder has neither.
    pub bytes: Option<u64>,
    pub content_type: Option<String>,
}

impl SiteCommand {
    pub fn only_reads(&self) -> bool {
        match self {
            Self::Keys(command) => command.only_reads(),
            Self::Apps(command) => command.only_reads(),
            Self::Transactions(command) => *command == TransactionCommand::List,
            _ => matches!(self, Self::Describe { .. } | Self::List { .. } | Self::ListTokens),
        }
    }
}
