//! Changes one page or folder, subject to the request's conditions and the site's locks.

use bytes::Bytes;
use troika_operations::auth::Access;
use troika_operations::site::{
    CONTENT_TYPE_BYTES_MAX, Conditions, Content, IfCondition, IfList, Lock, Property, PropertyName,
    Resource, ResourceChange, ResourceKind, SiteWrite, TransferKind, is_within,
};
use troika_operations::{Response, ServiceError, ServiceLimit};

use super::copying::{self, Changed};
use super::locks::{DavLocks, WriteExtent};
use super::scope::{Scope, check_path};
use super::tree::{self, EntrySlot};
use super::{garbage, renaming, summary};
use crate::auth::Requester;
use crate::storage::WriteBatch;
use crate::{Result, blobs, ensure};

const PROPERTY_BYTES_MAX: usize = 16 * 1024;
const PROPERTIES_MAX: usize = 256;
const TOO_MANY_PROPERTIES: ServiceError = ServiceError::TooMany(ServiceLimit::Properties);

struct Writer<'a> {
    scope: Scope<'a>,
    path: &'a str,
    conditions: Conditions,
    locks: DavLocks<'a>,
}

pub fn write(batch: &mut WriteBatch, caller: Requester, write: SiteWrite) -> Result<Response> {
    let SiteWrite { target, conditions, change } = write;
    let scope = Scope::resolve(batch, caller, &target)?;
    scope.reject_if_mounted(batch, &target.path)?;
    scope.require(batch, &target.path, Access::Write)?;
    let (root, path) = (scope.root, &target.path);
    let added = match &change {
        _ if scope.is_live() => None,
        ResourceChange::Put(Content { digest, content_type, .. }) => {
            Some(summary::fingerprint(path, Some((*digest, content_type))))
        }
        ResourceChange::MakeFolder => Some(summary::fingerprint(path, None)),
        _ => None,
    };
    let is_copy =
        matches!(change, ResourceChange::Transfer { how, .. } if how != TransferKind::Move);
    let keeps_path = is_copy || matches!(change, ResourceChange::Unlock { .. });
    let changed = match change {
        ResourceChange::Patch(_) => Changed::Properties,
        _ => Changed::Everything,
    };
    let writer = Writer { locks: DavLocks::load(batch, &scope), scope, path, conditions };
    let response = match change {
        ResourceChange::Put(content) => writer.put(batch, content)?,
        ResourceChange::Delete => writer.delete(batch)?,
        ResourceChange::MakeFolder => writer.make_folder(batch)?,
        ResourceChange::Transfer { to, overwrite, how } => {
            writer.transfer(batch, &to, overwrite, how)?
        }
        ResourceChange::Patch(changes) => writer.patch(batch, changes)?,
        ResourceChange::Lock(lock) => writer.lock(batch, lock)?,
        ResourceChange::Refresh { seconds } => {
            let lock = writer.locks.refresh(batch, path, &writer.conditions, seconds)?;
            Response::Locked { lock, made_page: false }
        }
        ResourceChange::Unlock { token } => {
            writer.locks.unlock(batch, path, &token).map(|()| Response::Done)?
        }
    };
    if !keeps_path && !matches!(response, Response::Locked { made_page: false, .. }) {
        copying::record_change(batch, root, path, changed);
    }
    if !batch.is_level_3() {
        let added = added.filter(|_| response == Response::Created);
        summary::update(batch, root, path.len(), added);
    }
    Ok(response)
}

impl<'a> Writer<'a> {
    fn put(self, batch: &mut WriteBatch, content: Content) -> Result<Response> {
        ensure(!self.path.ends_with('/'), ServiceError::Malformed)?;
        ensure(content.content_type.len() <= CONTENT_TYPE_BYTES_MAX, ServiceError::Malformed)?;
        let slot = match EntrySlot::at_path(batch, self.scope.root, self.path) {
            Err(ServiceError::NoParent) => {
                let first_new = tree::first_missing(batch, self.scope.root, self.path);
                self.locks.check(first_new, WriteExtent::Membership, &self.conditions)?;
                EntrySlot::creating_parents(batch, self.scope.root, self.path)?
            }
            slot => slot?,
        };
        let old = slot.resource();
        ensure(old.and_then(Resource::folder).is_none(), ServiceError::IsFolder)?;
        let extent = if old.is_some() { WriteExtent::Resource } else { WriteExtent::Membership };
        self.check(batch, old, extent)?;
        let page = blobs::make_page(batch, content)?;
        let mut new = Resource::new(ResourceKind::Page(page), batch.time());
        if let Some(old) = old {
            (new.created, new.properties) = (old.created, old.properties.clone());
        }
        Ok(replace(batch, slot, new))
    }

    fn delete(mut self, batch: &mut WriteBatch) -> Result<Response> {
        let slot = self.existing(batch)?;
        self.check(batch, slot.resource(), WriteExtent::Membership)?;
        let gone = slot.remove(batch);
        garbage::discard(batch, gone);
        self.locks.remove_within(batch, self.path);
        Ok(Response::Done)
    }

    fn make_folder(self, batch: &mut WriteBatch) -> Result<Response> {
        ensure(tree::find(batch, self.scope.root, self.path).is_none(), ServiceError::Exists)?;
        let slot = EntrySlot::at_path(batch, self.scope.root, self.path)?;
        self.check(batch, None, WriteExtent::Membership)?;
        let folder = tree::new_folder(batch);
        Ok(replace(batch, slot, folder))
    }

    fn transfer(
        mut self,
        batch: &mut WriteBatch,
        to: &str,
        overwrite: bool,
        how: TransferKind,
    ) -> Result<Response> {
        check_path(to)?;
        self.scope.require(batch, to, Access::Write)?;
        let source = self.existing(batch)?;
        ensure(!is_within(to, self.path) && !is_within(self.path, to), ServiceError::Overlaps)?;
        self.check_conditions(batch, source.resource())?;
        self.locks.check(to, WriteExtent::Membership, &self.conditions)?;
        if how == TransferKind::Move {
            self.locks.check(self.path, WriteExtent::Membership, &self.conditions)?;
        }
        let destination = EntrySlot::at_path(batch, self.scope.root, to)?;
        ensure(overwrite || destination.resource().is_none(), ServiceError::PreconditionFailed)?;
        if !batch.is_level_3() {
            self.scope.reject_if_mounted(batch, to)?;
        }
        let moved = match (how, source.resource()) {
            (TransferKind::Move, _) | (_, None) => {
                self.locks.remove_within(batch, self.path);
                source.remove(batch).ok_or(ServiceError::NotFound)?
            }
            (TransferKind::Copy, Some(top)) => match copying::copy(batch, &self.scope, top)? {
                Some(copy) => copy,
                None => return Ok(Response::Unfinished),
            },
            (_, Some(top)) => copying::copy_one(batch, top),
        };
        self.locks.remove_within(batch, to);
        let mut moved = Resource { modified: batch.time(), ..moved };
        if !batch.is_level_3() {
            renaming::rename(batch, &self.scope, to, &mut moved)?;
        }
        copying::record_change(batch, self.scope.root, to, Changed::Everything);
        Ok(replace(batch, destination, moved))
    }

    fn patch(
        self,
        batch: &mut WriteBatch,
        changes: Vec<(PropertyName, Option<String>)>,
    ) -> Result<Response> {
        let slot = self.existing(batch)?;
        self.check(batch, slot.resource(), WriteExtent::Resource)?;
        let mut resource = slot.resource().cloned().ok_or(ServiceError::NotFound)?;
        for (name, xml) in changes {
            resource.properties.retain(|property| property.name != name);
            resource.properties.extend(xml.map(|xml| Property { name, xml }));
            ensure(resource.properties.len() <= PROPERTIES_MAX, TOO_MANY_PROPERTIES)?;
        }
        ensure(tree::property_bytes(&resource) <= PROPERTY_BYTES_MAX, TOO_MANY_PROPERTIES)?;
        slot.set(batch, resource);
        Ok(Response::Done)
    }

    /// Locking an unused name creates an empty page.
    fn lock(self, batch: &mut WriteBatch, lock: Lock) -> Result<Response> {
        ensure(lock.path == self.path.trim_end_matches('/'), ServiceError::Malformed)?;
        ensure(self.scope.is_live(), ServiceError::Malformed)?;
        let found = tree::find(batch, self.scope.root, self.path);
        self.check_conditions(batch, found.as_ref())?;
        if found.is_none() {
            self.locks.check(self.path, WriteExtent::Membership, &self.conditions)?;
            let slot = EntrySlot::at_path(batch, self.scope.root, self.path)?;
            let content = Content::whole("application/octet-stream", Bytes::new());
            let empty = blobs::make_page(batch, content)?;
            let empty = Resource::new(ResourceKind::Page(empty), batch.time());
            slot.set(batch, empty);
        }
        self.locks.add(batch, lock.clone())?;
        Ok(Response::Locked { lock, made_page: found.is_none() })
    }

    fn existing(&self, batch: &mut WriteBatch) -> Result<EntrySlot<'a>> {
        match EntrySlot::at_path(batch, self.scope.root, self.path) {
            Ok(slot) if slot.resource().is_some() => Ok(slot),
            Err(ServiceError::IsRoot) => Err(ServiceError::IsRoot),
            _ => Err(ServiceError::NotFound),
        }
    }

    fn check(
        &self,
        batch: &mut WriteBatch,
        current: Option<&Resource>,
        extent: WriteExtent,
    ) -> Result<()> {
        self.check_conditions(batch, current)?;
        self.locks.check(self.path, extent, &self.conditions)
    }

    fn check_conditions(&self, batch: &mut WriteBatch, current: Option<&Resource>) -> Result<()> {
        let current = current.map(|resource| (resource.page(), self.scope.modified(resource)));
        let if_lists = &self.conditions.if_lists;
        let hold = self.conditions.passes_if_match(current)
            && !self.conditions.matches_if_none_match(current)
            && (if_lists.is_empty() || if_lists.iter().any(|if_list| self.is_true(batch, if_list)));
        ensure(hold, ServiceError::PreconditionFailed)
    }

    /// A condition reveals nothing about a page that the client may not read.
    fn is_true(&self, batch: &mut WriteBatch, IfList { path, conditions }: &IfList) -> bool {
        let may_read = self.scope.require(batch, path, Access::Read).is_ok();
        let found = tree::find(batch, self.scope.root, path).filter(|_| may_read);
        let current = found.as_ref().and_then(Resource::page).map(|page| page.etag());
        conditions.iter().all(|(condition, stated)| match condition {
            IfCondition::LockedBy(token) => self.locks.has(path, token) == *stated,
            IfCondition::Etag(etag) => (current.as_ref() == Some(etag)) == *stated,
        })
    }
}

fn replace(batch: &mut WriteBatch, slot: EntrySlot, new: Resource) -> Response {
    let old = slot.set(batch, new);
    let response = if old.is_some() { Response::Done } else { Response::Created };
    garbage::discard(batch, old);
    response
}
