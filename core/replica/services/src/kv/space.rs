//! The keys and their history: a log of changes, and an index that leads from each key to its
//! latest one.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_operations::kv::{Item, LeaseId, Position, Revision};
use troika_wire::codec::decode;

use super::leases::Leases;
use super::shelf::{Forest, Shelf, Slot};
use super::tree::Tree;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub revision: Revision,
    /// Nothing below it may be asked for.
    pub compacted: Option<Revision>,
    /// Follows `compacted` after a while. Nothing from here on has been freed.
    pub floor: Revision,
    /// The next change to look at for what it outdates.
    pub swept: Position,
    pub bytes: u64,
}

const FIRST_HEAD: Head = Head {
    revision: 1,
    compacted: None,
    floor: 0,
    swept: Position { revision: 2, step: 0 },
    bytes: 0,
};

/// All of a change but its key and value.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Version {
    pub position: Position,
    pub created: Revision,
    /// 0 for a deletion.
    pub number: u64,
    pub lease: LeaseId,
    /// How many changes of the key came before.
    depth: u64,
    pub previous: Option<Position>,
    /// Goes back by the lowest set bit of `depth`, so that an old version is found in few hops.
    leap: Option<Position>,
}

#[derive(Serialize)]
pub struct Change {
    pub version: Version,
    pub key: Bytes,
    pub value: Bytes,
}

impl Version {
    pub fn exists(&self) -> bool {
        self.number > 0
    }

    pub fn item(&self, key: Bytes, value: Bytes) -> Item {
        let Self { position, created, number: version, lease, .. } = *self;
        Item { key, value, created, modified: position.revision, version, lease }
    }
}

impl Change {
    pub fn size_bytes(&self) -> u64 {
        (self.key.len() + self.value.len() + size_of::<[u64; 8]>()) as u64
    }
}

pub struct Space<'a, 'state> {
    pub shelf: Shelf<'a, 'state>,
    pub index: Tree<Version>,
    pub leases: Leases,
    pub head: Head,
    pub stored_head: Head,
    /// Of the next change, and so the present moment.
    pub now: Position,
    pub written: Vec<Bytes>,
}

impl<'a, 'state> Space<'a, 'state> {
    pub fn open(transaction: &'a mut Transaction<'state>) -> Self {
        let shelf = Shelf::new(transaction);
        let head = shelf.load(Slot::Head).unwrap_or(FIRST_HEAD);
        let (index, now) = (Tree::new(Forest::Keys), Position::end_of(head.revision));
        Self {
            shelf,
            index,
            leases: Leases::new(),
            head,
            stored_head: head,
            now,
            written: Vec::new(),
        }
    }

    pub fn change(&self, position: Position) -> Option<Change> {
        let stored = self.shelf.load_bytes(Slot::Change(position))?;
        let (version, key, value) = decode(&stored).ok()?;
        Some(Change { version, key: stored.slice_ref(key), value: stored.slice_ref(value) })
    }

    /// For a position that has no change. A restore may have skipped many revisions there.
    pub fn next_revision(&self, position: Position) -> Position {
        let after_gap = (position.step == 0).then(|| self.shelf.load(Slot::Gap(position.revision)));
        after_gap.flatten().map_or(Position::end_of(position.revision), Position::start_of)
    }

    /// The last one before `at`, unless the key did not exist then.
    pub fn version_at(&self, mut version: Version, at: Position) -> Option<Version> {
        while version.position >= at {
            let earlier = version.leap.filter(|leap| *leap >= at).or(version.previous)?;
            version = self.change(earlier)?.version;
        }
        Some(version).filter(Version::exists)
    }

    pub fn current(&mut self, key: &[u8]) -> Option<Version> {
        self.index.get(&self.shelf, key).filter(Version::exists)
    }

    pub fn value(&self, version: &Version) -> Bytes {
        self.change(version.position).map(|change| change.value).unwrap_or_default()
    }

    pub fn put(&mut self, key: Bytes, value: Bytes, lease: LeaseId) {
        let (created, before) =
            self.current(&key).map_or((self.now.revision, 0), |old| (old.created, old.number));
        self.record(
            key,
            value,
            Version { created, number: before + 1, lease, ..Version::default() },
        );
    }

    pub fn delete(&mut self, key: Bytes) {
        self.record(key, Bytes::new(), Version::default());
    }

    /// What is written from here on gets a revision of its own.
    pub fn end_revision(&mut self) {
        self.now = Position::end_of(self.head.revision);
    }

    pub fn commit(mut self) {
        self.index.flush(&mut self.shelf);
        self.leases.flush(&mut self.shelf);
        if self.head != self.stored_head {
            self.shelf.store(Slot::Head, &self.head);
        }
        if self.head.revision != self.stored_head.revision {
            self.shelf.transaction.announce_revision(self.head.revision);
        }
        self.shelf.commit();
    }

    fn record(&mut self, key: Bytes, value: Bytes, mut version: Version) {
        let latest = self.index.get(&self.shelf, &key);
        version.position = self.now;
        if let Some(latest) = latest {
            (version.depth, version.previous) = (latest.depth + 1, Some(latest.position));
            version.leap = self.find_depth(latest, version.depth & latest.depth);
        }
        let held_by = latest.map_or(0, |latest| latest.lease);
        self.leases.move_key(&mut self.shelf, &key, held_by, version.lease);
        self.index.insert(&mut self.shelf, key.clone(), version);
        self.shelf.announce(&key);
        self.written.push(key.clone());

        let change = Change { version, key, value };
        self.shelf.store(Slot::Change(self.now), &change);
        self.head.bytes += change.size_bytes();
        (self.head.revision, self.now) = (self.now.revision, self.now.next_step());
    }

    /// Nothing if the way there has been compacted, and then no reader wants to go that far.
    fn find_depth(&self, mut version: Version, depth: u64) -> Option<Position> {
        while version.depth > depth {
            if version.depth & (version.depth - 1) == depth {
                return version.leap;
            }
            version = self.change(version.leap?)?.version;
        }
        Some(version.position)
    }
}
