//! Which site a request is for, and what its client may do there.

use serde::{Deserialize, Serialize};
use troika_operations::site::{Access, FolderId, Grant, PATH_BYTES_MAX, Refusal, Resource, Target};
use troika_wire::bundle::UnixMs;
use troika_wire::envelope::Credential;

use super::records::{Key, Records};
use super::{drafts, tokens};
use crate::apps;

#[derive(Clone, Copy)]
pub struct Caller {
    pub credential: Option<Credential>,
    pub is_owner: bool,
}

impl Caller {
    /// Nothing for the owner, who may do all.
    pub fn grant(&self, records: &mut Records, access: Access) -> Result<Option<Grant>, Refusal> {
        if self.is_owner {
            return Ok(None);
        }
        let grant = self.credential.and_then(|credential| tokens::load(records, credential));
        let grant = grant.ok_or(Refusal::Unauthorized)?;
        if grant.access >= access { Ok(Some(grant)) } else { Err(Refusal::Forbidden) }
    }
}

/// The default site begins with root 0.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Releases {
    pub live: FolderId,
    /// The migration moves it to the site's history.
    pub level_3_previous: Option<FolderId>,
    /// No page is shown as older, or a client that asks by date would keep the newer one.
    pub rolled_back_at: UnixMs,
}

pub struct Scope<'a> {
    pub caller: Caller,
    /// Empty for the default site.
    pub site: &'a str,
    pub releases: Releases,
    pub root: FolderId,
}

impl<'a> Scope<'a> {
    pub fn of(records: &mut Records, caller: Caller, target: &'a Target) -> Result<Self, Refusal> {
        check_path(&target.path)?;
        let (site, releases) = match records.load(Key::Site(&target.host)) {
            Some(releases) => (target.host.as_str(), releases),
            None if target.host.is_empty() => ("", Releases::default()),
            None => ("", records.load_or_default(Key::Site(""))),
        };
        let scope = Self { caller, site, releases, root: target.draft.unwrap_or(releases.live) };
        if let Some(draft) = target.draft {
            scope.require(records, "/", Access::Write)?;
            drafts::check(records, site, draft)?;
        }
        Ok(scope)
    }

    pub fn require(
        &self,
        records: &mut Records,
        path: &str,
        access: Access,
    ) -> Result<(), Refusal> {
        let grant = self.caller.grant(records, access)?;
        let is_allowed = grant.is_none_or(|grant| grant.opens_page(self.site, path));
        if is_allowed { Ok(()) } else { Err(Refusal::Forbidden) }
    }

    /// A draft may have pages where an app hides them.
    pub fn refuse_mounted(&self, records: &Records, path: &str) -> Result<(), Refusal> {
        let is_mounted = self.is_live() && apps::covers(records, self.site, path);
        if is_mounted { Err(Refusal::Mounted) } else { Ok(()) }
    }

    /// When clients are told that it was modified.
    pub fn modified(&self, resource: &Resource) -> UnixMs {
        resource.modified.max(self.releases.rolled_back_at)
    }

    pub fn is_live(&self) -> bool {
        self.root == self.releases.live
    }
}

/// Rules, locks and prefixes compare paths as text, so a resource must have only one.
pub fn check_path(path: &str) -> Result<(), Refusal> {
    let is_plain = path.starts_with('/') && path.len() <= PATH_BYTES_MAX && !path.contains("//");
    if is_plain { Ok(()) } else { Err(Refusal::Malformed) }
}
