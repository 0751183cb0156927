//! What Troxy's HTTP adapter and the service that runs apps say inside the envelope.

use std::collections::BTreeMap;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;
use troika_wire::envelope::Headers;
use troika_wire::level::Level;

use crate::site::{BlobId, is_within};

/// The first that has apps.
pub const APPS_LEVEL: Level = 2;
pub const CODE_BYTES_MAX: usize = 4 * 1024 * 1024;
pub const MODULES_MAX: usize = 1000;
pub const REQUEST_BODY_BYTES_MAX: usize = 4 * 1024 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Mounts,
    /// Adds a full chunk to a [`Payload`]. Troxy asks only once it has all of that.
    Stage {
        blob: Option<BlobId>,
        chunk: Bytes,
    },
    Call(Box<Call>),
    /// The owner gets all apps, and a token the one that it may deploy.
    List,
    Change(Place, Change),
    /// A call whose writes commit only if its response's body has at most so many bytes.
    CallWithin(Box<Call>, u64),
}

/// Bytes that may be too many for one operation: staged chunks, and the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    pub blob: Option<BlobId>,
    pub chunks: u32,
    pub tail: Bytes,
    /// The last chunk may be filled up beyond it.
    pub length: u64,
}

/// Where an app is mounted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Place {
    /// Empty for the default site.
    #[serde(default)]
    pub host: String,
    /// A path. Only the root ends in a slash.
    pub at: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Encoded [`Code`].
    Deploy(Payload),
    /// To the version that the live one replaced.
    RollBack,
    Remove {
        with_data: bool,
    },
    SetSecret {
        name: String,
        value: Option<String>,
    },
    RollBackTo(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Code {
    /// The module that exports the handler.
    pub main: String,
    /// Their text, by their paths within the app.
    pub modules: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// These two find the app.
    pub host: String,
    pub path: String,
    pub method: String,
    /// As the client spelled it.
    pub url: String,
    pub headers: Headers,
    pub body: Payload,
    /// Troxy draws it. All of the app's random numbers follow from it.
    pub seed: [u8; 32],
}

impl Call {
    /// Tells the reply to this call from one that was kept.
    pub fn nonce(&self) -> [u8; 8] {
        std::array::from_fn(|index| self.seed[index])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Mounts(Mounts),
    Ran(Box<Ran>),
    /// The call had no effect. It needs many steps, and others have had those for now.
    Later,
    NotMounted,
    Level3Apps(Vec<crate::level3::AppSummary>),
    Refused(Refusal),
    Apps(Vec<AppSummary>),
    /// The call had no effect. Its response's body has so many bytes, which is more than it allowed.
    NeedsRoom(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mounts {
    pub places: Vec<Place>,
    /// Those with a site of their own. Other names lead to the default one.
    pub hosts: Vec<String>,
}

impl Mounts {
    pub fn covering(&self, host: &str, path: &str) -> Option<&Place> {
        if self.places.is_empty() {
            return None;
        }
        let has_site = self.hosts.binary_search_by(|one| one.as_str().cmp(host)).is_ok();
        let site = if has_site { host } else { "" };
        self.places.iter().filter(|place| place.covers(site, path)).max_by_key(|one| one.at.len())
    }
}

impl Place {
    pub fn covers(&self, site: &str, path: &str) -> bool {
        self.host == site && is_within(path, &self.at)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ran {
    pub response: Response,
    pub place: Place,
    pub nonce: [u8; 8],
    /// The request headers that the app read, and the digest of those.
    pub read: (Vec<String>, Digest),
    pub log: Vec<(Severity, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AppSummary {
    pub place: Place,
    pub live: Version,
    /// Where a rollback goes.
    pub previous: Option<Version>,
    /// All that are kept, oldest first.
    pub versions: Vec<Version>,
    /// Their names. No value is ever shown.
    pub secrets: Vec<String>,
    pub keys: u64,
    pub data_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Version {
    pub number: u64,
    pub digest: Digest,
    pub code_bytes: u64,
    /// Of its heap, once its modules have been evaluated.
    pub memory_bytes: u64,
    pub deployed: UnixMs,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    NoSuchApp,
    NoSuchSecret,
    NoPreviousVersion,
    HasData {
        keys: u64,
    },
    /// With the file and the line, where there is one.
    DoesNotLoad(String),
    TooManyApps,
    TooMuchMemory,
    TooManySecrets,
    NoSuchVersion,
}
