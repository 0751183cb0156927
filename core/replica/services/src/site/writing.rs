//! Changes to one page or folder, under the request's conditions and the site's locks.

use bytes::Bytes;
use troika_operations::site::{
    Access, Answer, CONTENT_TYPE_BYTES_MAX, Change, Claim, Conditions, Content, Counted, Fact,
    Kind, Lock, Property, PropertyName, Refusal, Resource, Transfer, Write, is_within,
};

use super::locks::{Locks, Reach};
use super::records::Records;
use super::scope::{Caller, Scope, check_path};
use super::tree::{self, Spot};
use super::{blobs, copying, garbage, renaming, summary};

const PROPERTY_BYTES_MAX: usize = 16 * 1024;
const PROPERTIES_MAX: usize = 256;

struct Writer<'a> {
    scope: Scope<'a>,
    path: &'a str,
    conditions: Conditions,
    locks: Locks<'a>,
}

pub fn write(records: &mut Records, caller: Caller, write: Write) -> Result<Answer, Refusal> {
    let Write { target, conditions, change } = write;
    let scope = Scope::of(records, caller, &target)?;
    scope.refuse_mounted(records, &target.path)?;
    scope.require(records, &target.path, Access::Write)?;
    let (root, path) = (scope.root, &target.path);
    let added = match &change {
        _ if scope.is_live() => None,
        Change::Put(Content { digest, content_type, .. }) => {
            Some(summary::fingerprint(path, Some((*digest, content_type))))
        }
        Change::MakeFolder => Some(summary::fingerprint(path, None)),
        _ => None,
    };
    let writer = Writer { locks: Locks::of(records, &scope), scope, path, conditions };
    let answer = apply(records, writer, change)?;
    if !records.is_level_3() {
        summary::note_change(
            records,
            root,
            path.len(),
            added.filter(|_| answer == Answer::Created),
        );
    }
    Ok(answer)
}

fn apply(records: &mut Records, writer: Writer, change: Change) -> Result<Answer, Refusal> {
    match change {
        Change::Put(content) => writer.put(records, content),
        Change::Delete => writer.delete(records),
        Change::MakeFolder => writer.make_folder(records),
        Change::Transfer { to, overwrite, how, media_types } => {
            let adapt =
                |records: &mut Records, scope: &Scope, from: &str, arriving: &mut Resource| {
                    scope.refuse_mounted(records, &to)?;
                    renaming::adapt(records, scope, (from, &to), &media_types, arriving)
                };
            writer.transfer(records, &to, overwrite, how, adapt)
        }
        Change::Level3Transfer { to, overwrite, how } => {
            writer.transfer(records, &to, overwrite, how, |_, _, _, _| Ok(()))
        }
        Change::Patch(changes) => writer.patch(records, changes),
        Change::Lock(lock) => writer.lock(records, lock),
        Change::Refresh { seconds } => {
            let lock = writer.locks.refresh(records, writer.path, &writer.conditions, seconds)?;
            Ok(Answer::Locked { lock, made_page: false })
        }
        Change::Unlock { token } => {
            writer.locks.unlock(records, writer.path, &token).map(|()| Answer::Done)
        }
    }
}

impl<'a> Writer<'a> {
    fn put(self, records: &mut Records, content: Content) -> Result<Answer, Refusal> {
        if self.path.ends_with('/') || content.content_type.len() > CONTENT_TYPE_BYTES_MAX {
            return Err(Refusal::Malformed);
        }
        let spot = match Spot::at(records, self.scope.root, self.path) {
            Err(Refusal::NoParent) => {
                let first_new = tree::first_missing(records, self.scope.root, self.path);
                self.locks.permit(first_new, Reach::Membership, &self.conditions)?;
                Spot::making_folders(records, self.scope.root, self.path)?
            }
            spot => spot?,
        };
        let old = spot.resource();
        if old.is_some_and(|old| old.folder().is_some()) {
            return Err(Refusal::IsFolder);
        }
        self.check(records, old, if old.is_some() { Reach::Resource } else { Reach::Membership })?;
        let mut new =
            Resource::new(Kind::Page(blobs::make_page(records, content)?), records.time());
        if let Some(old) = old {
            (new.created, new.properties) = (old.created, old.properties.clone());
        }
        Ok(replace(records, spot, new))
    }

    fn delete(mut self, records: &mut Records) -> Result<Answer, Refusal> {
        let spot = self.existing(records)?;
        self.check(records, spot.resource(), Reach::Membership)?;
        let gone = spot.clear(records);
        garbage::discard(records, gone);
        self.locks.drop_within(records, self.path);
        Ok(Answer::Done)
    }

    fn make_folder(self, records: &mut Records) -> Result<Answer, Refusal> {
        if tree::find(records, self.scope.root, self.path).is_some() {
            return Err(Refusal::Exists);
        }
        let spot = Spot::at(records, self.scope.root, self.path)?;
        self.check(records, None, Reach::Membership)?;
        let folder = tree::new_folder(records);
        Ok(replace(records, spot, folder))
    }

    fn transfer(
        mut self,
        records: &mut Records,
        to: &str,
        overwrite: bool,
        how: Transfer,
        adapt: impl FnOnce(&mut Records, &Scope, &str, &mut Resource) -> Result<(), Refusal>,
    ) -> Result<Answer, Refusal> {
        check_path(to)?;
        self.scope.require(records, to, Access::Write)?;
        let source = self.existing(records)?;
        if is_within(to, self.path) || is_within(self.path, to) {
            return Err(Refusal::Overlaps);
        }
        self.check_conditions(records, source.resource())?;
        self.locks.permit(to, Reach::Membership, &self.conditions)?;
        let arriving = match (how, source.resource()) {
            (Transfer::Move, _) | (_, None) => {
                self.locks.permit(self.path, Reach::Membership, &self.conditions)?;
                self.locks.drop_within(records, self.path);
                source.clear(records).ok_or(Refusal::NotFound)?
            }
            (_, Some(original)) => copying::copy(records, original, how == Transfer::Copy)?,
        };
        let destination = Spot::at(records, self.scope.root, to)?;
        if destination.resource().is_some() && !overwrite {
            return Err(Refusal::PreconditionFailed);
        }
        self.locks.drop_within(records, to);
        let mut arriving = Resource { modified: records.time(), ..arriving };
        adapt(records, &self.scope, self.path, &mut arriving)?;
        Ok(replace(records, destination, arriving))
    }

    fn patch(
        self,
        records: &mut Records,
        changes: Vec<(PropertyName, Option<String>)>,
    ) -> Result<Answer, Refusal> {
        let spot = self.existing(records)?;
        self.check(records, spot.resource(), Reach::Resource)?;
        let mut resource = spot.resource().cloned().ok_or(Refusal::NotFound)?;
        for (name, xml) in changes {
            resource.properties.retain(|property| property.name != name);
            resource.properties.extend(xml.map(|xml| Property { name, xml }));
            if resource.properties.len() > PROPERTIES_MAX {
                return Err(Refusal::TooMany(Counted::Properties));
            }
        }
        if tree::property_bytes(&resource) > PROPERTY_BYTES_MAX {
            return Err(Refusal::TooMany(Counted::Properties));
        }
        spot.fill(records, resource);
        Ok(Answer::Done)
    }

    /// Locking a free name makes an empty page of it.
    fn lock(self, records: &mut Records, lock: Lock) -> Result<Answer, Refusal> {
        if lock.path != self.path.trim_end_matches('/') || !self.scope.is_live() {
            return Err(Refusal::Malformed);
        }
        let found = tree::find(records, self.scope.root, self.path);
        self.check_conditions(records, found.as_ref())?;
        if found.is_none() {
            self.locks.permit(self.path, Reach::Membership, &self.conditions)?;
            let spot = Spot::at(records, self.scope.root, self.path)?;
            let empty = blobs::make_page(
                records,
                Content::whole("application/octet-stream", Bytes::new()),
            )?;
            let empty = Resource::new(Kind::Page(empty), records.time());
            spot.fill(records, empty);
        }
        self.locks.add(records, lock.clone())?;
        Ok(Answer::Locked { lock, made_page: found.is_none() })
    }

    fn existing(&self, records: &mut Records) -> Result<Spot<'a>, Refusal> {
        match Spot::at(records, self.scope.root, self.path) {
            Ok(spot) if spot.resource().is_some() => Ok(spot),
            Err(Refusal::IsRoot) => Err(Refusal::IsRoot),
            _ => Err(Refusal::NotFound),
        }
    }

    fn check(
        &self,
        records: &mut Records,
        current: Option<&Resource>,
        reach: Reach,
    ) -> Result<(), Refusal> {
        self.check_conditions(records, current)?;
        self.locks.permit(self.path, reach, &self.conditions)
    }

    fn check_conditions(
        &self,
        records: &mut Records,
        current: Option<&Resource>,
    ) -> Result<(), Refusal> {
        let current = current.map(|resource| (resource.page(), self.scope.modified(resource)));
        let claims = &self.conditions.claims;
        let hold = self.conditions.is_as_expected(current)
            && !self.conditions.is_known(current)
            && (claims.is_empty() || claims.iter().any(|claim| self.is_true(records, claim)));
        if hold { Ok(()) } else { Err(Refusal::PreconditionFailed) }
    }

    /// A claim reveals nothing about a page that the client may not read.
    fn is_true(&self, records: &mut Records, Claim { path, facts }: &Claim) -> bool {
        let may_read = self.scope.require(records, path, Access::Read).is_ok();
        let found = tree::find(records, self.scope.root, path).filter(|_| may_read);
        let current = found.as_ref().and_then(Resource::page).map(|page| page.etag());
        facts.iter().all(|(fact, stated)| {
            *stated
                == match fact {
                    Fact::LockedBy(token) => self.locks.has(path, token),
                    Fact::Etag(etag) => current.as_ref() == Some(etag),
                }
        })
    }
}

fn replace(records: &mut Records, spot: Spot, new: Resource) -> Answer {
    let old = spot.fill(records, new);
    let answer = if old.is_some() { Answer::Done } else { Answer::Created };
    garbage::discard(records, old);
    answer
}
