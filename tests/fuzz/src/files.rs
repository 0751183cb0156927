//! Fuzzes the files that a node reads from its folder.

use bytes::Bytes;
use troika_api::CompartmentRole;
use troika_api::backup::Frame;
use troika_disk::segment::{self, SegmentCipher};
use troika_execution::{Executor, ExecutorInit};
use troika_platform::sealing::{Sealed, unseal};
use troika_platform::{HostSecrets, Native};
use troika_services::Router;
use troika_store::{
    Commit, Database, Keyspace, RecoveredState, RowId, State, Store, StoreError, Thresholds,
};
use troika_wire::codec::decode;
use troika_wire::epoch::MemberKeys;
use troika_wire::log::Append;
use troika_wire::{Digest, Incarnation, MacKey, NodeId, Protocol, ReplicaContext, Settings, Tag};

/// Uses the input as a whole log file, as a torn tail, and as an authentic record to replay.
pub fn log_file(bytes: &[u8]) {
    let key = MacKey::new(&[1; 32]);
    assert!(segment::read(&key, 1, bytes).unwrap_or_default().is_empty());
    let (mut chain, header) = SegmentCipher::create(&key, 1).expect("there is randomness");
    let file = [&header[..], &chain.encrypt(&bytes).expect("it is sealed"), bytes].concat();
    let records = segment::read(&key, 1, &file).expect("a torn tail is not corruption");
    assert_eq!(records, [troika_wire::codec::encode(bytes)]);

    let Ok(append) = decode::<Append>(bytes) else { return };
    let member_keys = MemberKeys::new(Protocol::Hybster, Digest::default(), &[[0; 32]; 3])
        .expect("three is a valid cluster size");
    let context =
        ReplicaContext::new(NodeId(0), Incarnation([1; 16]), &member_keys, Settings::default());
    let state = State::in_memory(Thresholds::TINY).expect("memory works").seal();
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
    let database =
        CorruptDatabase { head: Bytes::copy_from_slice(head), row: Bytes::copy_from_slice(row) };
    let Ok((saved, _)) = Store::open(database, Thresholds::TINY) else { return };
    let mut state = saved.to_state();
    assert_eq!(state.get(Keyspace(0), b"key"), None);
    state.put(Keyspace(0), "key".into(), "value".into());
    let result = saved.store().save(&state.seal(), "label".into());
    assert_eq!(result.is_err(), saved.store().failure().is_some());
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
    head: Bytes,
    row: Bytes,
}

impl Database for CorruptDatabase {
    fn get(&self, _: RowId) -> Result<Option<Bytes>, StoreError> {
        Ok(Some(self.row.clone()))
    }

    fn row_ids(&self, _: RowId, _: usize) -> Result<Vec<RowId>, StoreError> {
        Ok(Vec::new())
    }

    fn head(&self) -> Result<Option<Bytes>, StoreError> {
        Ok(Some(self.head.clone()))
    }

    fn commit(&self, _: Commit) -> Result<(), StoreError> {
        Ok(())
    }
}
