//! Operations, responses and records as encoded by release 0.1.0, which ran at levels up to 3.
//!
//! Its logs are replayed, and each reply must be identical to the original. Nothing sends these any
//! more. A variant that carries them keeps its position, and its name begins with `Level3`.

use serde::{Deserialize, Serialize};
use troika_wire::Digest;

use crate::app::{AppVersion, MountPoint};
use crate::site::{Access, FolderId, Rules};

/// Without a host, this covered the keys below its prefix as well as the pages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level3Grant {
    pub name: String,
    pub access: Access,
    pub prefix: String,
    pub host: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level3ReleaseStep {
    Describe,
    Begin,
    Keep(Vec<(String, Digest)>),
    SetRules(Rules),
    Publish,
    RollBack,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level3SiteSummary {
    pub host: String,
    pub release: FolderId,
    pub previous_release: Option<FolderId>,
    pub rules: Rules,
    pub used_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level3AppSummary {
    pub mount_point: MountPoint,
    pub live: AppVersion,
    pub previous: Option<AppVersion>,
    pub secrets: Vec<String>,
    pub keys: u64,
    pub data_bytes: u64,
}
