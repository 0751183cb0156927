//! The messages between Troika's parts, with their encoding and digests. Every trust domain links
//! this crate, and the trusted part decodes these types from untrusted senders. Read `stage.rs`
//! first, then `envelope.rs` and `bundle.rs`.

pub mod boundary;
pub mod bundle;
pub mod cache;
pub mod codec;
pub mod counters;
mod digest;
pub mod envelope;
pub mod epoch;
pub mod export;
pub mod health;
mod identity;
pub mod keyring;
pub mod level;
pub mod limits;
pub mod log;
mod mac;
mod member_keys;
pub mod ordering;
mod protocol;
pub mod receipt;
mod replica_context;
mod settings;
pub mod stage;
pub mod term;

pub use digest::{Digest, Hasher, StreamDigest};
pub use identity::{Epoch, Incarnation, Membership, NodeId, OrderNumber, View};
pub use mac::{MacKey, Tag};
pub use protocol::{MembershipError, Protocol};
pub use replica_context::ReplicaContext;
pub use settings::{PILLARS_MAX, SettingError, Settings, TICKS_PER_TIMEOUT, check_range};
