//! What a replica finds on its disk when it starts.

use bytes::Bytes;
use troika_wire::health::AlarmKind;
use troika_wire::log::Append;

use crate::Snapshot;

/// The recovered state and log. All of it is durable.
pub struct RecoveredState {
    pub state: Snapshot,
    /// The encoded certified checkpoint of the saved state.
    pub label: Option<Bytes>,
    pub log: Append,
    /// Why the files were quarantined, if they were.
    pub alarm_kind: Option<AlarmKind>,
}
