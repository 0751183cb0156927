//! Identifies the clients that share a server, and tracks their usage.

use std::cell::Cell;
use std::net::IpAddr;

use troika_runtime::subscriber_of;

use super::read_scheduler::ClientReads;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClientId {
    Address(IpAddr),
    /// A token's keyed hash. Its connections are also charged to their addresses.
    Token([u8; 32]),
    /// The owner's connections are not charged to their addresses, which others may share.
    Owner,
}

pub struct ClientUsage {
    pub id: ClientId,
    /// Assigned in sequence, with wraparound.
    pub number: u16,
    /// The memory used by the client's open connections.
    pub bytes: Cell<usize>,
    pub reads: ClientReads,
}

impl ClientId {
    pub(crate) fn from_address(address: IpAddr) -> Self {
        Self::Address(subscriber_of(address))
    }
}
