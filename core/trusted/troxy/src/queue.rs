//! The order in which waiting requests go into bundles.

use std::collections::{BTreeMap, VecDeque};

use crate::in_flight::PendingRequest;
use crate::messages::Ticket;

const SERIAL_BITS: u32 = 48;

/// Makes a ticket that also identifies the client, for fair queueing.
pub fn ticket_of(client: u16, serial: u64) -> Ticket {
    u64::from(client) << SERIAL_BITS | serial & ((1 << SERIAL_BITS) - 1)
}

/// Puts each client's first request before any client's second, and so on. The first few requests
/// of a bundle can exhaust its reply size or its batch's work budget, and the rest must be resent.
pub fn interleave_clients(waiting: &mut VecDeque<PendingRequest>) {
    let mut counts = BTreeMap::<u64, usize>::new();
    let rank = |pending: PendingRequest| {
        let count = counts.entry(pending.ticket >> SERIAL_BITS).or_default();
        *count += 1;
        (*count, pending)
    };
    let mut ranked: Vec<_> = waiting.drain(..).map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    waiting.extend(ranked.into_iter().map(|(_, pending)| pending));
}

#[cfg(test)]
mod tests {
    use troika_wire::cache::Via;

    use super::*;

    #[test]
    fn a_client_with_few_requests_is_not_behind_one_with_many() {
        let pending = |(client, serial)| PendingRequest {
            ticket: ticket_of(client, serial),
            request: Default::default(),
            expires: Default::default(),
            since: Default::default(),
            via: Via::Bypass,
            cache_key: None,
            variant: None,
        };
        let mut waiting = VecDeque::from([(7, 0), (7, 1), (7, 2), (2, 3), (2, 4)].map(pending));
        interleave_clients(&mut waiting);
        let serials = waiting.iter().map(|pending| pending.ticket as u16);
        assert_eq!(serials.collect::<Vec<_>>(), [0, 3, 1, 4, 2]);
    }
}
