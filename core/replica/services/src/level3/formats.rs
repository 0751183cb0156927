//! Operations, responses and records as release 0.1.0 encoded them, where that differs from today.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::admin::AdminOperation;
use troika_operations::app::{AppChange, AppRequest, MountPoint};
use troika_operations::auth::{Access, TokenGrant};
use troika_operations::blobs::BlobId;
use troika_operations::kv::KvOperation;
use troika_operations::settings::SettingsChange;
use troika_operations::site::{SiteTarget, SiteWrite};
use troika_operations::txn::{TxnAge, TxnOperation};
use troika_wire::Digest;
use troika_wire::envelope::Credential;

/// Without a host, this covered the keys below its prefix as well as the pages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level3Grant {
    pub name: String,
    pub access: Access,
    pub prefix: String,
    pub host: Option<String>,
}

impl Level3Grant {
    pub fn upgrade(self) -> TokenGrant {
        let Self { name, access, prefix, host } = self;
        let keys = match prefix.trim_end_matches('/') {
            "" => String::new(),
            folder => format!("{folder}/"),
        };
        let keys = host.is_none().then(|| keys.into());
        TokenGrant { name, access, host, pages: Some(prefix), keys, app: None, certificate: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level3Rules {
    pub not_found: Option<String>,
    pub fallback: Option<String>,
    pub private: Vec<String>,
    pub listed: Vec<String>,
    pub headers: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level3ReleaseStep {
    Describe,
    Begin,
    Keep(Vec<(String, Digest)>),
    SetRules(Level3Rules),
    Publish,
    RollBack,
}

#[derive(Serialize, Deserialize)]
pub enum Level3Operation {
    Ping,
    Get(SiteTarget),
    GetChunk(BlobId, u32),
    Describe(SiteTarget),
    List(SiteTarget, Option<u32>),
    CheckWriter,
    Stage(Option<BlobId>, Bytes),
    Abandon(BlobId),
    Write(Box<SiteWrite>),
    DryRun(Box<SiteWrite>, u64),
    Release(SiteTarget, Level3ReleaseStep),
    Configuration,
    Certificate(String),
    Owner(Level3OwnerOperation),
    Admin(AdminOperation),
    Kv(Box<KvOperation>),
    App(Level3AppOperation),
    Txn(Box<TxnOperation>),
    KvRetry(TxnAge, Box<KvOperation>),
}

#[derive(Serialize, Deserialize)]
pub enum Level3OwnerOperation {
    ListTokens,
    AddToken(Credential, Level3Grant),
    RevokeToken(String),
    AddHost(String, Option<Bytes>),
    RemoveHost(String),
    ChangeSettings(SettingsChange),
}

#[derive(Serialize, Deserialize)]
pub enum Level3AppOperation {
    Mounts,
    Stage(Option<BlobId>, Bytes),
    Call(Box<AppRequest>),
    List,
    Change(MountPoint, AppChange),
}
