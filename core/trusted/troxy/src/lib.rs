//! Troxy (Li and others, DSN 2018): the BFT client, moved into the trusted compartment of each
//! server so that real clients need none. It is trusted to fail only by crashing.
//!
//! It puts its clients' requests into authenticated bundles, adds a MAC to its own replica's
//! receipts, and releases a reply only when f+1 such receipts agree on it. It is independent of the
//! services. Start with `troxy.rs`.

mod authenticator;
mod dependents;
mod fast_reads;
mod in_flight;
mod keys;
mod messages;
mod queue;
mod send_window;
mod troxy;
mod waiters;

pub use authenticator::RequestAuthenticator;
pub use keys::Credentials;
pub use messages::{CacheVariant, Input, Output, PeerMessage, ReplicaStatus, RequestError, Ticket};
pub use queue::ticket_of;
pub use troxy::Troxy;
