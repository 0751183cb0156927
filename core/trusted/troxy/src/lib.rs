//! Troxy (Li and others, DSN 2018): the BFT client, moved into a trusted part of each server so
//! that real clients need none.
//!
//! It makes authenticated bundles of its clients' requests, stamps its own replica's receipts,
//! and lets a reply out only when f+1 stamped receipts agree on it. It knows no service.

mod authenticator;
mod dependents;
mod fast_reads;
mod flight;
mod keys;
mod messages;
mod queue;
mod send_window;
mod troxy;
mod waiters;

pub use authenticator::RequestAuthenticator;
pub use keys::Credentials;
pub use messages::{Input, Output, PeerMessage, Status, Ticket, Unavailable, Variant};
pub use queue::ticket_of;
pub use troxy::Troxy;
