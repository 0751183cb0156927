//! Commands that manage apps. A token may use them only on the app that it may deploy.

use serde::{Deserialize, Serialize};
use troika_operations::app::{AppCode, AppSummary, MountPoint, Severity};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum AppCommand {
    List,
    /// The last 1,000 log lines on the queried node, of one app or of all.
    Logs {
        after: u64,
        place: Option<MountPoint>,
    },
    /// An existing app keeps its keys and secrets.
    Deploy {
        place: MountPoint,
        code: AppCode,
    },
    /// Without `to`, rolls back to the previous version.
    RollBack {
        place: MountPoint,
        to: Option<u64>,
    },
    /// Without `with_data`, fails if the app has stored keys.
    Remove {
        place: MountPoint,
        with_data: bool,
    },
    /// Without a value, deletes the secret.
    SetSecret {
        place: MountPoint,
        name: String,
        value: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum AppCommandResult {
    /// After a change, only the changed app, if it still exists.
    Apps(Vec<AppSummary>),
    Logs(Vec<AppLogLine>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AppLogLine {
    /// Counts from 1 since the node started.
    pub number: u64,
    /// RFC 3339, by the node's own clock.
    pub time: String,
    pub place: MountPoint,
    /// The request's method and path.
    pub request: String,
    pub severity: Severity,
    pub text: String,
}

impl AppCommand {
    pub fn is_read_only(&self) -> bool {
        matches!(self, Self::List | Self::Logs { .. })
    }

    pub fn mount_point_mut(&mut self) -> Option<&mut MountPoint> {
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
