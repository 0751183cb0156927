//! Clients that run optimistic and pessimistic transactions, and ordinary reads and writes, on a
//! few keys. Each request goes to a random node.

mod plan;
mod session;

use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use troika_operations::admin::{self, ConfigUpdate, StoredConfig};
use troika_operations::txn::{self, TxnId, TxnOutcome};
use troika_operations::{Operation, Response};
use troika_troxy::{Input, Ticket};
use troika_wire::codec::decode;
use troika_wire::envelope::{Continuation, IdempotencyKey, Reply, Request};
use troika_wire::level::LEVEL;
use troika_wire::stage::Time;

use self::session::{ClientTxn, TxnProgress};
use crate::checkers::{ObservedTxn, Violation, check_serializable};
use crate::node::{LocalMessage, StagePort};
use crate::world::{HostId, World};

const FIRST_TICKET: Ticket = 1 << 61;
const CLIENTS: usize = 4;
/// After this time a client abandons its request and tries another node.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(600);
pub(crate) const LOCKS_LEFT: &str = "no lock left behind";

pub fn owns(ticket: Ticket) -> bool {
    (FIRST_TICKET..2 * FIRST_TICKET).contains(&ticket)
}

#[derive(Default)]
pub struct TxnClients {
    phase: WorkloadPhase,
    idle_seconds: u32,
    clients: [Client; CLIENTS],
    history: Vec<ObservedTxn>,
    /// A logical clock that orders starts and ends, even at the same simulated instant.
    clock: u64,
    tickets_issued: u64,
    pub answers: usize,
    pub waits: usize,
}

/// From `AwaitingExpiry` on, only the first client sends requests.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum WorkloadPhase {
    #[default]
    Off,
    RaisingLevel,
    Busy,
    Finishing,
    /// Lasts until the abandoned transactions have expired.
    AwaitingExpiry,
    ReadingAll,
    Finished,
}

#[derive(Default)]
struct Client {
    session: Option<ClientTxn>,
    retry_of: Option<TxnId>,
    waits_for: Option<(Ticket, HostId, Time)>,
}

impl TxnClients {
    pub fn is_enabled(&self) -> bool {
        self.phase != WorkloadPhase::Off
    }

    /// Stops starting new transactions.
    pub fn stop(&mut self) {
        if self.phase == WorkloadPhase::Busy {
            self.phase = WorkloadPhase::Finishing;
        }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, WorkloadPhase::Off | WorkloadPhase::Finished)
    }

    pub fn commits(&self) -> usize {
        self.history.iter().filter(|record| record.committed.is_some()).count()
    }

    pub(crate) fn check(&self) -> Result<(), Violation> {
        check_serializable(&self.history)
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }
}

impl World {
    /// The cluster must be available when this is called.
    pub fn start_transactions(&mut self, idle_seconds: u32) -> Result<(), Violation> {
        self.transactions = TxnClients {
            phase: WorkloadPhase::RaisingLevel,
            idle_seconds,
            ..TxnClients::default()
        };
        for _ in 0..1000 {
            self.step_transactions();
            self.run_for(Duration::from_millis(10))?;
            if self.transactions.phase == WorkloadPhase::Busy {
                return Ok(());
            }
        }
        Err(Violation::new("progress", "the level was not raised"))
    }

    pub fn step_transactions(&mut self) {
        if self.transactions.is_finished() {
            return;
        }
        if self.transactions.phase == WorkloadPhase::Finishing
            && self.transactions.clients.iter().all(|one| one.session.is_none())
        {
            self.transactions.phase = WorkloadPhase::AwaitingExpiry;
        }
        let running: Vec<HostId> =
            (0..self.hosts.len()).filter(|id| self.hosts[*id].running.is_some()).collect();
        for number in 0..CLIENTS {
            let (now, client) = (self.now(), &mut self.transactions.clients[number]);
            if let Some((ticket, host, _)) = client.waits_for.take_if(|(.., until)| *until <= now) {
                client.session.iter_mut().for_each(|session| session.on_timeout(&mut self.rng));
                self.post(host, StagePort::Client, LocalMessage::Troxy(Input::Wake(ticket)));
            }
            if self.transactions.clients[number].waits_for.is_none()
                && let Some(&host) = running.choose(&mut self.rng)
                && let Some((operation, idempotency_key)) = self.next_request(number)
            {
                let ticket = FIRST_TICKET + self.transactions.tickets_issued;
                self.transactions.tickets_issued += 1;
                self.transactions.clients[number].waits_for =
                    Some((ticket, host, now + REQUEST_TIMEOUT));
                self.hosts[host].seen.requests += 1;
                let request = Request::new(Some(self.setup.credential), operation.encode());
                let request = Request { idempotency_key: idempotency_key.map(Box::new), ..request };
                self.post(
                    host,
                    StagePort::Client,
                    LocalMessage::Troxy(Input::Request(ticket, request)),
                );
            }
        }
    }

    pub(crate) fn handle_txn_reply(
        &mut self,
        ticket: Ticket,
        reply: Option<Reply>,
    ) -> Result<(), Violation> {
        let transactions = &mut self.transactions;
        let now = transactions.tick();
        let is_match =
            |client: &&mut Client| client.waits_for.is_some_and(|(own, ..)| own == ticket);
        let Some((client, reply)) = transactions.clients.iter_mut().find(is_match).zip(reply)
        else {
            return Ok(());
        };
        let answer = decode(&reply.body).ok();
        let unexpected = Violation::new(
            "strict serializability",
            format!("a client received the unexpected reply {answer:?}"),
        );
        client
            .waits_for
            .take_if(|_| !matches!(reply.continuation, Some(Continuation::WhenWritten(_))));
        transactions.answers += 1;
        match (answer, &mut client.session) {
            (Some(Response::Admin(_)), None) => transactions.phase = WorkloadPhase::Busy,
            (Some(Response::Txn(Ok(TxnOutcome::Listing(listing)))), None) => match listing.open {
                0 if listing.has_locks => {
                    return Err(Violation::new(LOCKS_LEFT, "a lock has no transaction"));
                }
                0 => transactions.phase = WorkloadPhase::ReadingAll,
                _ => {}
            },
            (Some(answer), Some(session)) => {
                match session.handle_response(answer).ok_or(unexpected)? {
                    TxnProgress::Running => return Ok(()),
                    TxnProgress::Blocked => {
                        transactions.waits += 1;
                        return Ok(());
                    }
                    TxnProgress::Committed(revision) => {
                        session.record.committed = Some((revision, now))
                    }
                    TxnProgress::Ended(retry_of) => client.retry_of = retry_of,
                }
                transactions.history.extend(client.session.take().map(|session| session.record));
                if transactions.phase == WorkloadPhase::ReadingAll {
                    transactions.phase = WorkloadPhase::Finished;
                }
            }
            _ => return Err(unexpected),
        }
        Ok(())
    }

    pub(crate) fn wake_txn_client(&mut self, ticket: Ticket) {
        for client in &mut self.transactions.clients {
            client.waits_for.take_if(|(own, ..)| *own == ticket);
        }
    }

    fn next_request(&mut self, number: usize) -> Option<(Operation, Option<IdempotencyKey>)> {
        let (now, rng) = (self.transactions.tick(), &mut self.rng);
        let TxnClients { phase, idle_seconds, clients, .. } = &mut self.transactions;
        let Client { session, retry_of, .. } = &mut clients[number];
        if session.is_none() {
            *session = Some(match (*phase, number) {
                (WorkloadPhase::Busy, _) if rng.random_bool(0.8) => {
                    ClientTxn::new_transaction(rng, now, retry_of.take(), *idle_seconds)
                }
                (WorkloadPhase::Busy, _) => {
                    let steps = plan::ordinary(rng);
                    ClientTxn::ordinary(rng, now, steps)
                }
                (WorkloadPhase::RaisingLevel, 0) => return Some((raise_level(), None)),
                (WorkloadPhase::AwaitingExpiry, 0) => {
                    return Some((Operation::Txn(txn::TxnOperation::List.into()), None));
                }
                (WorkloadPhase::ReadingAll, 0) => ClientTxn::ordinary(rng, now, plan::read_all()),
                _ => return None,
            });
        }
        session
            .as_ref()
            .map(ClientTxn::operation)
            .map(|(operation, idempotency_key)| (operation, Some(idempotency_key)))
    }
}

fn raise_level() -> Operation {
    let config = StoredConfig { revision: 1, bytes: "".into() };
    let update =
        ConfigUpdate { config, level: LEVEL, audit_event: None, successor: None, imported: None };
    Operation::Admin(admin::AdminOperation::UpdateConfig(Box::new(update)))
}
