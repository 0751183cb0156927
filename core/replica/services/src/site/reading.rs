//! Serving a path under the site's rules, and describing and listing what is stored.

use bytes::Bytes;
use troika_operations::site::{
    Access, Answer, Body, Kind, Refusal, Resource, Role, Rules, Served, is_within,
};

use super::locks::Locks;
use super::records::Records;
use super::scope::Scope;
use super::{rules, tree};

const INDEX: &str = "index.html";
const GROUPS_PER_LISTING_MAX: usize = 8;
const LISTING_BYTES: usize = 128 * 1024;

pub fn get(records: &mut Records, scope: &Scope, path: &str) -> Result<Answer, Refusal> {
    let rules = rules::of(records, scope);
    let wants_index = path.ends_with('/');
    let name = if wants_index { &format!("{path}{INDEX}") } else { path };
    let is_private = rules.is_private(name);
    if is_private {
        scope.require(records, path, Access::Read)?;
    }
    let serve = |name: &str, role, resource: Resource| {
        let modified = scope.modified(&resource);
        let Kind::Page(page) = resource.kind else { return None };
        let headers = rules.headers_for(name);
        Some(Answer::Page(Served { page, modified, role, is_private, headers }))
    };

    let found = tree::find(records, scope.root, path);
    let asked = match (found.as_ref().and_then(Resource::folder), wants_index) {
        (Some(_), false) => Some(Answer::Folder),
        (Some(folder), true) => tree::child(records, folder, INDEX)
            .and_then(|index| serve(name, Role::Asked, index))
            .or_else(|| may_list(records, scope, &rules, path).ok().map(|()| Answer::Listable)),
        (None, false) => found.and_then(|page| serve(name, Role::Asked, page)),
        (None, true) => None,
    };
    let mut stand_in = |name: &Option<String>, role| {
        let name = name.as_ref()?;
        if rules.is_private(name) {
            scope.require(records, name, Access::Read).ok().filter(|()| is_private)?;
        }
        serve(name, role, tree::find(records, scope.root, name)?)
    };
    asked
        .or_else(|| stand_in(&rules.fallback, Role::Fallback))
        .or_else(|| stand_in(&rules.not_found, Role::NotFound))
        .ok_or(Refusal::NotFound)
}

pub fn describe(records: &mut Records, scope: &Scope, path: &str) -> Result<Answer, Refusal> {
    scope.require(records, path, Access::Read)?;
    let resource = tree::find(records, scope.root, path).ok_or(Refusal::NotFound)?;
    Ok(Answer::Described(outline(scope, resource), Locks::of(records, scope).around(path)))
}

/// Also returns the group to go on below.
pub fn list(
    records: &mut Records,
    scope: &Scope,
    path: &str,
    below: Option<u32>,
) -> Result<(Answer, Option<u32>), Refusal> {
    let rules = rules::of(records, scope);
    may_list(records, scope, &rules, path)?;
    let sees_all = scope.require(records, path, Access::Read).is_ok();
    let folder = tree::find(records, scope.root, path).and_then(|found| found.folder());
    let folder = folder.ok_or(Refusal::NotFound)?;
    let mut end = tree::groups(records, folder).min(below.unwrap_or(u32::MAX));
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for group in (0..end).rev().take(GROUPS_PER_LISTING_MAX) {
        for name in tree::names(records, folder, group) {
            let full_name = || format!("{}/{name}", path.trim_end_matches('/'));
            let is_shown = sees_all || !rules.is_private(&full_name());
            let Some(resource) = tree::child(records, folder, &name).filter(|_| is_shown) else {
                continue;
            };
            bytes += name.len() + tree::property_bytes(&resource);
            entries.push((name, outline(scope, resource)));
        }
        end = group;
        if bytes > LISTING_BYTES {
            break;
        }
    }
    Ok((Answer::Listing(entries), (end > 0).then_some(end)))
}

fn may_list(
    records: &mut Records,
    scope: &Scope,
    rules: &Rules,
    path: &str,
) -> Result<(), Refusal> {
    let is_open = rules.listed.iter().any(|one| is_within(path, one)) && !rules.is_private(path);
    if is_open { Ok(()) } else { scope.require(records, path, Access::Read) }
}

fn outline(scope: &Scope, mut resource: Resource) -> Resource {
    resource.modified = scope.modified(&resource);
    if let Kind::Page(page) = &mut resource.kind {
        page.body = Body::Inline(Bytes::new());
    }
    resource
}
