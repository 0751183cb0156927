//! Those among whom a server is shared.

use std::cell::Cell;
use std::net::IpAddr;

use troika_runtime::subscriber_of;

use super::read_scheduler::Reads;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClientId {
    Address(IpAddr),
    /// By its keyed hash. Its connections count for their addresses as well.
    Token([u8; 32]),
    /// Its connections do not count for their addresses, which strangers may share.
    Owner,
}

pub struct Client {
    pub id: ClientId,
    /// They are given out in turn, and wrap around.
    pub number: u16,
    /// What its open connections hold.
    pub bytes: Cell<usize>,
    pub reads: Reads,
}

impl ClientId {
    pub(crate) fn at(address: IpAddr) -> Self {
        Self::Address(subscriber_of(address))
    }
}
