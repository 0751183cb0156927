//! Converts execution's own records as release 0.1.0 stored them.

use bytes::Bytes;
use troika_store::{Keyspace, State};
use troika_wire::codec::{decode_prefix, encode};

use super::{METADATA, Metadata};
use crate::SystemState;

/// Tables 1 to 4 have become the keyspaces with those numbers. Exports in progress are dropped.
pub fn import_format_1(state: &mut State, table: u8, key: Bytes, mut value: Bytes) {
    if Keyspace(table) == METADATA
        && key.is_empty()
        && let Ok(((running_hash, nodes, idempotent_replies, level), _)) = decode_prefix(&value)
    {
        let system_state = SystemState { level, ..SystemState::default() };
        value = encode(&Metadata {
            running_hash,
            nodes,
            idempotent_replies,
            system_state,
            ..Metadata::default()
        })
        .into();
    }
    state.put(Keyspace(table), key, value);
}
