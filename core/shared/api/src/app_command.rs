//! What the owner or an administrator can do to apps, and a token to its own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_operations::app::{AppSummary, Code, Place, Severity};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum AppCommand {
    List,
    /// The latest 1,000 lines of the node that is asked, of one app or of all.
    Logs {
        after: u64,
        place: Option<Place>,
    },
    /// An app that is there keeps its keys and secrets.
    Deploy {
        place: Place,
        code: Code,
    },
    /// Without `to`, to the version that the live one replaced.
    RollBack {
        place: Place,
        to: Option<u64>,
    },
    /// Without `with_data`, only if it has no keys.
    Remove {
        place: Place,
        with_data: bool,
    },
    /// No value deletes it.
    SetSecret {
        place: Place,
        name: String,
        value: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AppOutcome {
    /// After a change, the one that it changed, if that is still there.
    Apps(Vec<AppSummary>),
    Logs(Vec<AppLogLine>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AppLogLine {
    /// Counts from 1 since the node started.
    pub number: u64,
    /// RFC 3339, by the node's own clock.
    pub time: String,
    pub place: Place,
    /// Its method and path.
    pub request: String,
    pub severity: Severity,
    pub text: String,
}

impl AppCommand {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::List | Self::Logs { .. })
    }

    pub fn place_mut(&mut self) -> Option<&mut Place> {
        match self {
            Self::List => None,
            Self::Logs { place, .. } => place.as_mut(),
            Self::Deploy { place, .. }
            | Self::RollBack { place, .. }
            | Self::Remove { place, .. }
            | Self::SetSecret { place, .. } => Some(place),
        }
    }
}
