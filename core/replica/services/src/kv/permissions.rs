//! Which keys a client may read and write.

use bytes::Bytes;
use troika_operations::auth::{Access, TokenGrant};
use troika_operations::kv::{KeySelector, KvError};

use super::Result;
use crate::auth::Requester;
use crate::ensure;
use crate::storage::WriteBatch;

pub struct KeyPermissions {
    is_owner: bool,
    access: Access,
    /// `None` means all keys.
    keys: Option<KeySelector>,
}

impl KeyPermissions {
    pub fn load(batch: &mut WriteBatch, caller: Requester) -> Result<Self> {
        caller.credential.ok_or(KvError::NoToken)?;
        match caller.grant(batch, Access::Read).or(Err(KvError::UnknownToken))? {
            None => Ok(Self { is_owner: true, access: Access::Write, keys: None }),
            Some(TokenGrant { keys: None, .. }) => Err(KvError::Forbidden),
            Some(TokenGrant { access, keys, .. }) => {
                let keys = keys.filter(|prefix| !prefix.is_empty()).map(KeySelector::with_prefix);
                Ok(Self { is_owner: false, access, keys })
            }
        }
    }

    pub fn require(&self, access: Access, keys: &KeySelector) -> Result<()> {
        let is_within = |own: &KeySelector| match (own, keys) {
            (KeySelector::Between(_, last), KeySelector::Between(start, end)) => {
                own.contains(start) && end <= last
            }
            (KeySelector::Between(..), KeySelector::From(_)) => false,
            _ => own.contains(keys.start()),
        };
        let is_allowed = self.access >= access && self.keys.as_ref().is_none_or(is_within);
        ensure(is_allowed, KvError::Forbidden)
    }

    pub fn require_all(&self, access: Access) -> Result<()> {
        self.require(access, &KeySelector::From(Bytes::new()))
    }

    pub fn require_writer(&self) -> Result<()> {
        ensure(self.access == Access::Write, KvError::Forbidden)
    }

    pub fn is_owner(&self) -> bool {
        self.is_owner
    }

    /// `None` means all keys.
    pub fn keys(&self) -> Option<&KeySelector> {
        self.keys.as_ref()
    }
}
