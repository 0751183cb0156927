//! Which keys a client may read and write.

use bytes::Bytes;
use troika_operations::kv::{Keys, Refusal};
use troika_operations::site::{Access, Grant};

use crate::site::{Caller, Records};

pub struct Rights {
    access: Access,
    /// Every key, if there are none.
    keys: Option<Keys>,
}

impl Rights {
    pub fn of(records: &mut Records, caller: Caller) -> Result<Self, Refusal> {
        caller.credential.ok_or(Refusal::NoToken)?;
        match caller.grant(records, Access::Read).or(Err(Refusal::UnknownToken))? {
            None => Ok(Self { access: Access::Write, keys: None }),
            Some(Grant { keys: None, .. }) => Err(Refusal::Forbidden),
            Some(Grant { access, keys, .. }) => {
                let keys = keys.filter(|prefix| !prefix.is_empty()).map(Keys::with_prefix);
                Ok(Self { access, keys })
            }
        }
    }

    pub fn require(&self, access: Access, keys: &Keys) -> Result<(), Refusal> {
        let is_within = |own: &Keys| match (own, keys) {
            (Keys::Between(_, last), Keys::Between(start, end)) => {
                own.contains(start) && end <= last
            }
            (Keys::Between(..), Keys::From(_)) => false,
            _ => own.contains(keys.start()),
        };
        let is_allowed = self.access >= access && self.keys.as_ref().is_none_or(is_within);
        if is_allowed { Ok(()) } else { Err(Refusal::Forbidden) }
    }

    pub fn require_all(&self, access: Access) -> Result<(), Refusal> {
        self.require(access, &Keys::From(Bytes::new()))
    }

    pub fn require_writer(&self) -> Result<(), Refusal> {
        if self.access == Access::Write { Ok(()) } else { Err(Refusal::Forbidden) }
    }

    /// Nothing if it is all of them.
    pub fn keys(&self) -> Option<&Keys> {
        self.keys.as_ref()
    }
}
