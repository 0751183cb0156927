//! Serves a path under the site's rules, and describes and lists stored resources.

use bytes::Bytes;
use troika_operations::auth::Access;
use troika_operations::site::{
    FolderId, Lock, PageBody, PageRole, Resource, ResourceKind, Rules, ServedPage, is_within,
};
use troika_operations::{Response, ServiceError};

use super::locks::DavLocks;
use super::scope::Scope;
use super::{rules, tree};
use crate::Result;
use crate::storage::{Key, WriteBatch};

const INDEX: &str = "index.html";
const ENTRIES_PER_REPLY_MAX: usize = 1024;
const LISTING_BYTES: usize = 128 * 1024;

impl Scope<'_> {
    pub fn get(&self, batch: &mut WriteBatch) -> Result<Response> {
        let path = self.path;
        self.reject_if_mounted(batch, path)?;
        let rules = rules::load(batch, self);
        let wants_index = path.ends_with('/');
        let name = if wants_index { &format!("{path}{INDEX}") } else { path };
        let is_private = rules.is_private(name);
        if is_private {
            // A browser would answer a 401 with a prompt for a password.
            self.require(batch, name, Access::Read).map_err(|error| match error {
                ServiceError::Unauthorized if rules.needs_certificate(name) => {
                    ServiceError::NeedsCertificate
                }
                error => error,
            })?;
        }
        let serve = |name: &str, role, resource: Resource| {
            let modified = self.modified(&resource);
            let ResourceKind::Page(page) = resource.kind else { return None };
            let headers = rules.headers_for(name);
            Some(Response::Page(ServedPage { page, modified, role, is_private, headers }))
        };

        let found = tree::find(batch, self.root, path);
        let asked = match (found.as_ref().and_then(Resource::folder), wants_index) {
            (Some(_), false) => Some(Response::Folder),
            (Some(folder), true) => tree::child(batch, folder, INDEX)
                .and_then(|index| serve(name, PageRole::Requested, index))
                .or_else(|| self.may_list(batch, &rules).ok().map(|()| Response::Listable)),
            (None, false) => found.and_then(|page| serve(name, PageRole::Requested, page)),
            (None, true) => None,
        };
        let mut substitute = |name: &Option<String>, role| {
            let name = name.as_ref()?;
            if rules.is_private(name) {
                self.require(batch, name, Access::Read).ok().filter(|()| is_private)?;
            }
            serve(name, role, tree::find(batch, self.root, name)?)
        };
        asked
            .or_else(|| substitute(&rules.fallback, PageRole::Fallback))
            .or_else(|| substitute(&rules.not_found, PageRole::NotFound))
            .ok_or(ServiceError::NotFound)
    }

    pub fn describe(&self, batch: &mut WriteBatch) -> Result<(Resource, Vec<Lock>)> {
        self.require(batch, self.path, Access::Read)?;
        let resource = tree::find(batch, self.root, self.path).ok_or(ServiceError::NotFound)?;
        Ok((self.without_body(resource), DavLocks::load(batch, self).related_to(self.path)))
    }

    /// Also returns the `after` for the next page, if there is one.
    pub fn list(
        &self,
        batch: &mut WriteBatch,
        after: Option<&str>,
    ) -> Result<(Response, Option<String>)> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let next = ListableFolder::new(batch, *self)?.visit(batch, after, |name, resource| {
            bytes += name.len() + tree::cost("", &resource) as usize;
            entries.push((name.to_owned(), resource));
            Ok(bytes < LISTING_BYTES)
        })?;
        Ok((Response::Listing(entries), next))
    }

    fn may_list(&self, batch: &mut WriteBatch, rules: &Rules) -> Result<()> {
        let is_listed = rules.listed.iter().any(|one| is_within(self.path, one));
        let is_open = is_listed && !rules.is_private(self.path);
        if is_open { Ok(()) } else { self.require(batch, self.path, Access::Read) }
    }

    fn without_body(&self, mut resource: Resource) -> Resource {
        resource.modified = self.modified(&resource);
        if let ResourceKind::Page(page) = &mut resource.kind {
            page.body = PageBody::Inline(Bytes::new());
        }
        resource
    }
}

/// A folder that the client may list.
pub struct ListableFolder<'a> {
    id: FolderId,
    scope: Scope<'a>,
    /// `None` if the client sees private entries too.
    rules: Option<Rules>,
}

impl<'a> ListableFolder<'a> {
    pub fn new(batch: &mut WriteBatch, scope: Scope<'a>) -> Result<Self> {
        let rules = rules::load(batch, &scope);
        scope.may_list(batch, &rules)?;
        let rules = scope.require(batch, scope.path, Access::Read).is_err().then_some(rules);
        let id = tree::find_folder(batch, scope.root, scope.path).ok_or(ServiceError::NotFound)?;
        batch.depend_on_span(&Key::Entry(id, "").as_prefix());
        Ok(Self { id, scope, rules })
    }

    /// Passes the entries of one reply to `add`, which returns whether there is room for more.
    /// Returns the name to go on after, if there may be more.
    pub fn visit(
        &self,
        batch: &WriteBatch,
        after: Option<&str>,
        mut add: impl FnMut(&str, Resource) -> Result<bool>,
    ) -> Result<Option<String>> {
        for (count, (name, resource)) in (1..).zip(tree::entries(batch, self.id, after)) {
            let has_room = self.shown(&name, resource).map_or(Ok(true), |it| add(&name, it))?;
            if !has_room || count == ENTRIES_PER_REPLY_MAX || !batch.transaction.has_budget() {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// The entry as a listing shows it, or `None` if it is hidden from the client.
    fn shown(&self, name: &str, resource: Resource) -> Option<Resource> {
        let path = self.scope.path.trim_end_matches('/');
        let is_private = |rules: &Rules| rules.is_private(&format!("{path}/{name}"));
        (!self.rules.as_ref().is_some_and(is_private)).then(|| self.scope.without_body(resource))
    }
}
