//! Resolves which site and path a request is for, and what its client may do there.

use serde::{Deserialize, Serialize};
use troika_operations::ServiceError;
use troika_operations::auth::Access;
use troika_operations::site::{FolderId, PATH_BYTES_MAX, Resource, SiteTarget};
use troika_wire::bundle::UnixMs;

use super::{drafts, rules};
use crate::auth::Requester;
use crate::storage::{Key, WriteBatch};
use crate::{Result, apps, ensure};

/// The default site begins with root 0.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Releases {
    pub live: FolderId,
    /// The migration moves it to the site's history.
    pub level_3_previous: Option<FolderId>,
    /// No page is reported as older than this, or a client that revalidates by date would keep the
    /// rolled-back page.
    pub rolled_back_at: UnixMs,
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub caller: Requester,
    /// Empty for the default site.
    pub site: &'a str,
    pub releases: Releases,
    pub root: FolderId,
    pub path: &'a str,
}

impl<'a> Scope<'a> {
    pub fn resolve(
        batch: &mut WriteBatch,
        caller: Requester,
        target: &'a SiteTarget,
    ) -> Result<Self> {
        check_path(&target.path)?;
        let (site, releases) = match batch.load(Key::Site(&target.host)) {
            Some(releases) => (target.host.as_str(), releases),
            None if target.host.is_empty() => ("", Releases::default()),
            None => ("", batch.load_or_default(Key::Site(""))),
        };
        let root = target.draft.unwrap_or(releases.live);
        let scope = Self { caller, site, releases, root, path: &target.path };
        if let Some(draft) = target.draft {
            scope.require(batch, "/", Access::Write)?;
            drafts::check(batch, site, draft)?;
        }
        Ok(scope)
    }

    pub fn require(&self, batch: &mut WriteBatch, path: &str, access: Access) -> Result<()> {
        let Some(grant) = self.caller.grant(batch, access)? else { return Ok(()) };
        ensure(grant.covers_page(self.site, path), ServiceError::Forbidden)?;
        // A password that may write is let in, because it could copy the pages elsewhere anyway.
        let is_let_in = grant.certificate.is_some()
            || grant.access == Access::Write
            || !rules::load(batch, self).needs_certificate(path);
        ensure(is_let_in, ServiceError::NeedsCertificate)
    }

    /// A draft may have pages at paths where an app is mounted.
    pub fn reject_if_mounted(&self, batch: &WriteBatch, path: &str) -> Result<()> {
        let is_mounted = self.is_live() && apps::covers(batch, self.site, path);
        if is_mounted { Err(ServiceError::Mounted) } else { Ok(()) }
    }

    /// The modification time that clients are told.
    pub fn modified(&self, resource: &Resource) -> UnixMs {
        resource.modified.max(self.releases.rolled_back_at)
    }

    pub fn is_live(&self) -> bool {
        self.root == self.releases.live
    }
}

/// Rules, locks and prefixes compare paths as text, so a resource must have only one path.
pub fn check_path(path: &str) -> Result<()> {
    let is_plain = path.starts_with('/') && path.len() <= PATH_BYTES_MAX && !path.contains("//");
    ensure(is_plain, ServiceError::Malformed)
}
