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
const GROUPS_PER_LISTING_MAX: usize = 8;
const LISTING_BYTES: usize = 128 * 1024;

pub fn get(batch: &mut WriteBatch, scope: &Scope, path: &str) -> Result<Response> {
    let rules = rules::load(batch, scope);
    let wants_index = path.ends_with('/');
    let name = if wants_index { &format!("{path}{INDEX}") } else { path };
    let is_private = rules.is_private(name);
    if is_private {
        scope.require(batch, path, Access::Read)?;
    }
    let serve = |name: &str, role, resource: Resource| {
        let modified = scope.modified(&resource);
        let ResourceKind::Page(page) = resource.kind else { return None };
        let headers = rules.headers_for(name);
        Some(Response::Page(ServedPage { page, modified, role, is_private, headers }))
    };

    let found = tree::find(batch, scope.root, path);
    let asked = match (found.as_ref().and_then(Resource::folder), wants_index) {
        (Some(_), false) => Some(Response::Folder),
        (Some(folder), true) => tree::child(batch, folder, INDEX)
            .and_then(|index| serve(name, PageRole::Requested, index))
            .or_else(|| may_list(batch, scope, &rules, path).ok().map(|()| Response::Listable)),
        (None, false) => found.and_then(|page| serve(name, PageRole::Requested, page)),
        (None, true) => None,
    };
    let mut substitute = |name: &Option<String>, role| {
        let name = name.as_ref()?;
        if rules.is_private(name) {
            scope.require(batch, name, Access::Read).ok().filter(|()| is_private)?;
        }
        serve(name, role, tree::find(batch, scope.root, name)?)
    };
    asked
        .or_else(|| substitute(&rules.fallback, PageRole::Fallback))
        .or_else(|| substitute(&rules.not_found, PageRole::NotFound))
        .ok_or(ServiceError::NotFound)
}

pub fn describe(
    batch: &mut WriteBatch,
    scope: &Scope,
    path: &str,
) -> Result<(Resource, Vec<Lock>)> {
    scope.require(batch, path, Access::Read)?;
    let resource = tree::find(batch, scope.root, path).ok_or(ServiceError::NotFound)?;
    Ok((without_body(scope, resource), DavLocks::load(batch, scope).related_to(path)))
}

/// A folder that the client may list.
pub struct OpenFolder<'a> {
    id: FolderId,
    scope: &'a Scope<'a>,
    path: &'a str,
    /// `None` if the client sees private entries too.
    rules: Option<Rules>,
}

impl<'a> OpenFolder<'a> {
    pub fn new(batch: &mut WriteBatch, scope: &'a Scope, path: &'a str) -> Result<Self> {
        let rules = rules::load(batch, scope);
        may_list(batch, scope, &rules, path)?;
        let rules = scope.require(batch, path, Access::Read).is_err().then_some(rules);
        let id = tree::find(batch, scope.root, path).and_then(|found| found.folder());
        let id = id.ok_or(ServiceError::NotFound)?;
        Ok(Self { id, scope, path: path.trim_end_matches('/'), rules })
    }

    pub fn len(&self, batch: &mut WriteBatch) -> u32 {
        batch.load_or_default(Key::EntryCount(self.id))
    }

    /// A removal fills its gap with the last entry, so going down from the end misses no entry.
    pub fn entry_at(&self, batch: &WriteBatch, position: u32) -> Option<(String, Resource)> {
        let (name, resource) = tree::peek_at(batch, self.id, position)?;
        self.shown(&name, resource).map(|resource| (name, resource))
    }

    fn shown(&self, name: &str, resource: Resource) -> Option<Resource> {
        let is_private = |rules: &Rules| rules.is_private(&format!("{}/{name}", self.path));
        (!self.rules.as_ref().is_some_and(is_private)).then(|| without_body(self.scope, resource))
    }
}

/// Also returns the `below` for the next page, if there is one.
pub fn list(
    batch: &mut WriteBatch,
    scope: &Scope,
    path: &str,
    below: Option<u32>,
) -> Result<(Response, Option<u32>)> {
    let folder = OpenFolder::new(batch, scope, path)?;
    let mut end = tree::groups(batch, folder.id).min(below.unwrap_or(u32::MAX));
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for group in (0..end).rev().take(GROUPS_PER_LISTING_MAX) {
        for name in tree::names(batch, folder.id, group) {
            let shown = tree::child(batch, folder.id, &name).and_then(|it| folder.shown(&name, it));
            let Some(resource) = shown else { continue };
            bytes += name.len() + tree::property_bytes(&resource);
            entries.push((name, resource));
        }
        end = group;
        if bytes > LISTING_BYTES {
            break;
        }
    }
    Ok((Response::Listing(entries), (end > 0).then_some(end)))
}

fn may_list(batch: &mut WriteBatch, scope: &Scope, rules: &Rules, path: &str) -> Result<()> {
    let is_open = rules.listed.iter().any(|one| is_within(path, one)) && !rules.is_private(path);
    if is_open { Ok(()) } else { scope.require(batch, path, Access::Read) }
}

fn without_body(scope: &Scope, mut resource: Resource) -> Resource {
    resource.modified = scope.modified(&resource);
    if let ResourceKind::Page(page) = &mut resource.kind {
        page.body = PageBody::Inline(Bytes::new());
    }
    resource
}
