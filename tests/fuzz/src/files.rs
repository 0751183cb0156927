//! What a node reads from its folder.

use troika_api::Role;
use troika_api::backup::Frame;
use troika_disk::segment::{self, Chain};
use troika_execution::{Executor, Origin};
use troika_platform::sealing::{Sealed, unseal};
use troika_platform::{HostSecrets, Native};
use troika_services::Site;
use troika_store::{Database, Recovered, State, Store, StoreError, Table};
use troika_wire::codec::decode;
use troika_wire::epoch::MemberKeys;
use troika_wire::log::Append;
use troika_wire::{Digest, Incarnation, MacKey, NodeId, Protocol, ReplicaContext, Settings, Tag};

/// The bytes as a whole file, as the torn end of one, and as a genuine record that is replayed.
pub fn log_file(bytes: &[u8]) {
    let key = MacKey::new(&[1; 32]);
    assert!(segment::read(&key, 1, bytes).unwrap_or_default().is_empty());
    let (mut chain, header) = Chain::begin(&key, 1).expect("there is randomness");
    let file = [&header[..], &chain.seal(bytes).expect("it is sealed"), bytes].concat();
    assert_eq!(segment::read(&key, 1, &file).expect("a torn end is no damage"), [bytes]);

    let Ok(append) = decode::<Append>(bytes) else { return };
    let roster = MemberKeys::new(Protocol::Hybster, Digest::default(), &[[0; 32]; 3])
        .expect("three is a size");
    let seat = ReplicaContext::new(NodeId(0), Incarnation([1; 16]), &roster, Settings::default());
    let state = State::in_memory().expect("memory works");
    let recovered = Recovered { state, label: None, log: Append::merge([append]), trouble: None };
    Executor::new(
        Origin { seat, roster, audit: troika_hybster::audit, recovered },
        Site::new(Tag::default()),
    );
}

/// The first byte splits the rest into the head, and what every row holds.
pub fn database(bytes: &[u8]) {
    let split = bytes.split_first().and_then(|(at, rest)| rest.split_at_checked(usize::from(*at)));
    let Some((head, row)) = split else { return };
    let Ok((mut state, _)) = Store::open(Spoilt { head: head.into(), row: row.into() }) else {
        return;
    };
    assert_eq!(state.get(Table(0), b"key"), None);
    state.put(Table(0), b"key", "value".into());
    assert_eq!(state.save("label".into()).is_err(), state.store().failure().is_some());
}

pub fn sealed_identity(bytes: &[u8]) {
    let secrets = HostSecrets { sealing: [1; 32], siblings: [2; 32] };
    let platform = Native { role: Role::Single, secrets };
    assert!(unseal::<Vec<u8>>(&platform, &Sealed(bytes.into())).is_err());
}

/// A backup's header has a lineage, whose handovers also come from anyone at the peer port.
pub fn backup_frame(bytes: &[u8]) {
    if let Ok(Frame::Header(header)) = decode(bytes) {
        assert!(header.lineage.handovers.is_empty() || header.lineage.verify().is_none());
    }
}

struct Spoilt {
    head: Vec<u8>,
    row: Vec<u8>,
}

impl Database for Spoilt {
    fn get(&mut self, _: &Digest) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(Some(self.row.clone()))
    }

    fn head(&mut self) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(Some(self.head.clone()))
    }

    fn put(&mut self, _: &Digest, _: &[u8]) -> Result<(), StoreError> {
        Ok(())
    }

    fn delete(&mut self, _: &Digest) -> Result<(), StoreError> {
        Ok(())
    }

    fn commit(&mut self, _: &[u8]) -> Result<(), StoreError> {
        Ok(())
    }
}
