//! Serves a path under the site's rules, and describes and lists stored resources.

use bytes::Bytes;
use troika_operations::auth::Access;
use troika_operations::site::{
    PageBody, PageRole, Resource, ResourceKind, Rules, ServedPage, is_within,
};
use troika_operations::{Response, ServiceError};

use super::locks::DavLocks;
use super::scope::Scope;
use super::{rules, tree};
use crate::storage::WriteBatch;

const INDEX: &str = "index.html";
const GROUPS_PER_LISTING_MAX: usize = 8;
const LISTING_BYTES: usize = 128 * 1024;

pub fn get(batch: &mut WriteBatch, scope: &Scope, path: &str) -> Result<Response, ServiceError> {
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
) -> Result<Response, ServiceError> {
    scope.require(batch, path, Access::Read)?;
    let resource = tree::find(batch, scope.root, path).ok_or(ServiceError::NotFound)?;
    Ok(Response::Described(
        without_body(scope, resource),
        DavLocks::load(batch, scope).related_to(path),
    ))
}

/// Also returns the `below` for the next page, if there is one.
pub fn list(
    batch: &mut WriteBatch,
    scope: &Scope,
    path: &str,
    below: Option<u32>,
) -> Result<(Response, Option<u32>), ServiceError> {
    let rules = rules::load(batch, scope);
    may_list(batch, scope, &rules, path)?;
    let sees_all = scope.require(batch, path, Access::Read).is_ok();
    let folder = tree::find(batch, scope.root, path).and_then(|found| found.folder());
    let folder = folder.ok_or(ServiceError::NotFound)?;
    let mut end = tree::groups(batch, folder).min(below.unwrap_or(u32::MAX));
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for group in (0..end).rev().take(GROUPS_PER_LISTING_MAX) {
        for name in tree::names(batch, folder, group) {
            let full_name = || format!("{}/{name}", path.trim_end_matches('/'));
            let is_shown = sees_all || !rules.is_private(&full_name());
            let Some(resource) = tree::child(batch, folder, &name).filter(|_| is_shown) else {
                continue;
            };
            bytes += name.len() + tree::property_bytes(&resource);
            entries.push((name, without_body(scope, resource)));
        }
        end = group;
        if bytes > LISTING_BYTES {
            break;
        }
    }
    Ok((Response::Listing(entries), (end > 0).then_some(end)))
}

fn may_list(
    batch: &mut WriteBatch,
    scope: &Scope,
    rules: &Rules,
    path: &str,
) -> Result<(), ServiceError> {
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
