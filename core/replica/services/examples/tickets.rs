//! The service of docs/internals/services.md: each queue hands out numbered tickets.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_execution::{Service, SystemState, Transaction};
use troika_store::{State, Thresholds};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{KeyRange, Reply, Request};

/// The first byte of this service's keys, which is their keyspace.
const TICKETS: u8 = 200;

#[derive(Debug, Serialize, Deserialize)]
enum TicketOperation {
    Draw {
        queue: String,
    },
    /// It writes nothing, so Troxy may cache its reply until the next draw from that queue.
    Last {
        queue: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
enum TicketResponse {
    Ticket(u64),
    Malformed,
}

struct Tickets;

impl Service for Tickets {
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        let response = match decode(&request.operation) {
            Ok(TicketOperation::Last { queue }) => {
                TicketResponse::Ticket(last(transaction, &queue))
            }
            Ok(TicketOperation::Draw { queue }) => {
                let next = last(transaction, &queue) + 1;
                transaction.set(&key(&queue), Some(encode(&next).into()));
                transaction.mark_written(key(&queue));
                TicketResponse::Ticket(next)
            }
            Err(_) => TicketResponse::Malformed,
        };
        Reply::new(encode(&response))
    }
}

fn key(queue: &str) -> Bytes {
    encode(&(TICKETS, queue)).into()
}

fn last(transaction: &mut Transaction, queue: &str) -> u64 {
    transaction.depend_on(KeyRange::Key(key(queue)));
    transaction.get(&key(queue)).and_then(|bytes| decode(&bytes).ok()).unwrap_or(0)
}

/// Runs the service as a replica would.
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut state, mut system_state) =
        (State::in_memory(Thresholds::PRODUCTION)?, SystemState::default());
    let queue = || "bakery".to_owned();
    let operations =
        [TicketOperation::Draw { queue: queue() }, TicketOperation::Last { queue: queue() }];
    for (order, operation) in (1..).zip(operations) {
        let mut transaction = Transaction::new(&mut state, &mut system_state, order, 0);
        let reply = Tickets.execute(&Request::new(None, encode(&operation)), &mut transaction);
        println!("{operation:?} gives {:?}", decode::<TicketResponse>(&reply.body)?);
    }
    Ok(())
}
