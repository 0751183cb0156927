//! Fuzzes the files that a node reads from its folder.

use troika_api::CompartmentRole;
use troika_api::backup::Frame;
use troika_disk::segment::{self, SegmentCipher};
use troika_execution::{Executor, ExecutorInit};
use troika_platform::sealing::{Sealed, unseal};
use troika_platform::{HostSecrets, Native};
use troika_services::Router;
use troika_store::{Database, RecoveredState, State, Store, StoreError, Table};
use troika_wire::codec::decode;
use troika_wire::epoch::MemberKeys;
use troika_wire::log::Append;
use troika_wire::{Digest, Incarnation, MacKey, NodeId, Protocol, ReplicaContext, Settings, Tag};

/// Uses the input as a whole log file, as a torn tail, and as an authentic record to replay.
pub fn log_file(bytes: &[u8]) {
    let key = MacKey::new(&[1; 32]);
    assert!(segment::read(&key, 1, bytes).unwrap_or_default().is_empty());
    let (mut chain, header) = SegmentCipher::create(&key, 1).expect("there is randomness");
    let file = [&header[..], &chain.encrypt(bytes).expect("it is sealed"), bytes].concat();
    assert_eq!(segment::read(&key, 1, &file).expect("a torn tail is not corruption"), [bytes]);

    let Ok(append) = decode::<Append>(bytes) else { return };
    let member_keys = MemberKeys::new(Protocol::Hybster, Digest::default(), &[[0; 32]; 3])
        .expect("three is a valid cluster size");
    let context =
        ReplicaContext::new(NodeId(0), Incarnation([1; 16]), &member_keys, Settings::default());
    let state = State::in_memory().expect("memory works");
    let recovered =
        RecoveredState { state, label: None, log: Append::merge([append]), alarm_kind: None };
    Executor::new(
        ExecutorInit { context, member_keys, check_proof: troika_hybster::audit, recovered },
        Router::new(Tag::default()),
    );
}

/// The first byte gives the length of the head. The remaining bytes are the value of every row.
pub fn database(bytes: &[u8]) {
    let split = bytes.split_first().and_then(|(at, rest)| rest.split_at_checked(usize::from(*at)));
    let Some((head, row)) = split else { return };
    let Ok((mut state, _)) = Store::open(CorruptDatabase { head: head.into(), row: row.into() })
    else {
        return;
    };
    assert_eq!(state.get(Table(0), b"key"), None);
    state.put(Table(0), b"key", "value".into());
    assert_eq!(state.save("label".into()).is_err(), state.store().failure().is_some());
}

pub fn sealed_identity(bytes: &[u8]) {
    let secrets = HostSecrets { sealing: [1; 32], local_attestation: [2; 32] };
    let platform = Native { role: CompartmentRole::Single, secrets };
    assert!(unseal::<Vec<u8>>(&platform, &Sealed(bytes.into())).is_err());
}

/// A backup's header has a configuration history. Anyone can also send one to the peer port.
pub fn backup_frame(bytes: &[u8]) {
    if let Ok(Frame::Header(header)) = decode(bytes) {
        assert!(header.history.handovers.is_empty() || header.history.verify().is_none());
    }
}

struct CorruptDatabase {
    head: Vec<u8>,
    row: Vec<u8>,
}

impl Database for CorruptDatabase {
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
