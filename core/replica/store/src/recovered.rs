//! What a replica finds on its disk when it starts.

use bytes::Bytes;
use troika_wire::health::AlarmKind;
use troika_wire::log::Append;

use crate::State;

/// What a start finds. All of it is durable.
pub struct Recovered {
    pub state: State,
    /// The saved state's encoded landmark.
    pub label: Option<Bytes>,
    pub log: Append,
    /// Why the files were set aside, if they were.
    pub trouble: Option<AlarmKind>,
}
