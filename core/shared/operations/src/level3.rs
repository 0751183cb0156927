//! Operations, answers and records as release 0.1.0 encoded them, which ran at levels up to 3.
//!
//! Its logs are replayed, and each reply must come out as it did then. Nothing sends these any more.
//! Elsewhere, a variant that carries them keeps its position, and its name begins with `Level3`.

use serde::{Deserialize, Serialize};
use troika_wire::Digest;

use crate::app::{Place, Version};
use crate::site::{Access, FolderId, Rules};

/// Without a host, it opened the keys below its prefix as well as the pages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub name: String,
    pub access: Access,
    pub prefix: String,
    pub host: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Describe,
    Begin,
    Keep(Vec<(String, Digest)>),
    SetRules(Rules),
    Publish,
    RollBack,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteSummary {
    pub host: String,
    pub release: FolderId,
    pub previous_release: Option<FolderId>,
    pub rules: Rules,
    pub used_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppSummary {
    pub place: Place,
    pub live: Version,
    pub previous: Option<Version>,
    pub secrets: Vec<String>,
    pub keys: u64,
    pub data_bytes: u64,
}
