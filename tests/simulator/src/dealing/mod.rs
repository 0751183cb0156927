//! Clients that run transactions of both kinds, and ordinary reads and writes, on a few keys. Each
//! request goes to any node.

mod dealer;
mod plan;

use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use troika_operations::admin::{self, ConfigUpdate, StoredConfig};
use troika_operations::site::{Answer, Operation};
use troika_operations::txn::{self, Id, Outcome};
use troika_troxy::{Input, Ticket};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, IdempotencyKey, Reply, Request};
use troika_wire::level::LEVEL;
use troika_wire::stage::Time;

use self::dealer::{Dealer, Progress};
use crate::checkers::{Deal, Violation, check_serializable};
use crate::node::{Local, Port};
use crate::world::{HostId, World};

const FIRST_TICKET: Ticket = 1 << 61;
const CLIENTS: usize = 4;
/// Then it leaves its request under way, and goes to another node.
const PATIENCE: Duration = Duration::from_millis(600);
pub(crate) const LOCKS_LEFT: &str = "no lock left behind";

pub fn owns(ticket: Ticket) -> bool {
    (FIRST_TICKET..2 * FIRST_TICKET).contains(&ticket)
}

#[derive(Default)]
pub struct Dealing {
    stage: Stage,
    idle_seconds: u32,
    clients: [Client; CLIENTS],
    history: Vec<Deal>,
    /// Counts beginnings and ends, which orders them even at one simulated instant.
    clock: u64,
    tickets_drawn: u64,
    pub answers: usize,
    pub waits: usize,
}

/// From `Auditing` on, only the first client asks.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Off,
    RaisingLevel,
    Busy,
    Finishing,
    /// Until the abandoned transactions have expired.
    Auditing,
    ReadingAll,
    Settled,
}

#[derive(Default)]
struct Client {
    dealer: Option<Dealer>,
    retry_of: Option<Id>,
    waits_for: Option<(Ticket, HostId, Time)>,
}

impl Dealing {
    pub fn is_on(&self) -> bool {
        self.stage != Stage::Off
    }

    /// No new transaction begins.
    pub fn wind_up(&mut self) {
        if self.stage == Stage::Busy {
            self.stage = Stage::Finishing;
        }
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.stage, Stage::Off | Stage::Settled)
    }

    pub fn commits(&self) -> usize {
        self.history.iter().filter(|deal| deal.committed.is_some()).count()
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
    /// The cluster must be able to answer.
    pub fn begin_dealing(&mut self, idle_seconds: u32) -> Result<(), Violation> {
        self.dealing = Dealing { stage: Stage::RaisingLevel, idle_seconds, ..Dealing::default() };
        for _ in 0..1000 {
            self.step_dealers();
            self.run_for(Duration::from_millis(10))?;
            if self.dealing.stage == Stage::Busy {
                return Ok(());
            }
        }
        Err(Violation::new("progress", "the level was not raised"))
    }

    pub fn step_dealers(&mut self) {
        if self.dealing.is_settled() {
            return;
        }
        if self.dealing.stage == Stage::Finishing
            && self.dealing.clients.iter().all(|one| one.dealer.is_none())
        {
            self.dealing.stage = Stage::Auditing;
        }
        let running: Vec<HostId> =
            (0..self.hosts.len()).filter(|id| self.hosts[*id].running.is_some()).collect();
        for number in 0..CLIENTS {
            let (now, client) = (self.now(), &mut self.dealing.clients[number]);
            if let Some((ticket, host, _)) = client.waits_for.take_if(|(.., until)| *until <= now) {
                client.dealer.iter_mut().for_each(|dealer| dealer.lose_answer(&mut self.rng));
                self.post(host, Port::Client, Local::Troxy(Input::Wake(ticket)));
            }
            if self.dealing.clients[number].waits_for.is_none()
                && let Some(&host) = running.choose(&mut self.rng)
                && let Some((operation, once)) = self.next_request(number)
            {
                let ticket = FIRST_TICKET + self.dealing.tickets_drawn;
                self.dealing.tickets_drawn += 1;
                self.dealing.clients[number].waits_for = Some((ticket, host, now + PATIENCE));
                self.hosts[host].seen.requests += 1;
                let request = Request::new(Some(self.provision.credential), encode(&operation));
                let request = Request { once: once.map(Box::new), ..request };
                self.post(host, Port::Client, Local::Troxy(Input::Request(ticket, request)));
            }
        }
    }

    pub(crate) fn hear_dealer(
        &mut self,
        ticket: Ticket,
        reply: Option<Reply>,
    ) -> Result<(), Violation> {
        let dealing = &mut self.dealing;
        let now = dealing.tick();
        let is_its = |client: &&mut Client| client.waits_for.is_some_and(|(own, ..)| own == ticket);
        let Some((client, reply)) = dealing.clients.iter_mut().find(is_its).zip(reply) else {
            return Ok(());
        };
        let answer = decode(&reply.body).ok();
        let nonsense =
            Violation::new("strict serializability", format!("a client was told {answer:?}"));
        client
            .waits_for
            .take_if(|_| !matches!(reply.continuation, Some(Continuation::WhenWritten(_))));
        dealing.answers += 1;
        match (answer, &mut client.dealer) {
            (Some(Answer::Governed(_)), None) => dealing.stage = Stage::Busy,
            (Some(Answer::Txn(Ok(Outcome::Listing(listing)))), None) => match listing.open {
                0 if listing.has_locks => {
                    return Err(Violation::new(LOCKS_LEFT, "a lock has no transaction"));
                }
                0 => dealing.stage = Stage::ReadingAll,
                _ => {}
            },
            (Some(answer), Some(dealer)) => {
                match dealer.hear(answer).ok_or(nonsense)? {
                    Progress::GoesOn => return Ok(()),
                    Progress::IsBlocked => {
                        dealing.waits += 1;
                        return Ok(());
                    }
                    Progress::Committed(revision) => dealer.deal.committed = Some((revision, now)),
                    Progress::Ended(retry_of) => client.retry_of = retry_of,
                }
                dealing.history.extend(client.dealer.take().map(|dealer| dealer.deal));
                if dealing.stage == Stage::ReadingAll {
                    dealing.stage = Stage::Settled;
                }
            }
            _ => return Err(nonsense),
        }
        Ok(())
    }

    pub(crate) fn wake_dealer(&mut self, ticket: Ticket) {
        for client in &mut self.dealing.clients {
            client.waits_for.take_if(|(own, ..)| *own == ticket);
        }
    }

    fn next_request(&mut self, number: usize) -> Option<(Operation, Option<IdempotencyKey>)> {
        let (now, rng) = (self.dealing.tick(), &mut self.rng);
        let Dealing { stage, idle_seconds, clients, .. } = &mut self.dealing;
        let Client { dealer, retry_of, .. } = &mut clients[number];
        if dealer.is_none() {
            *dealer = Some(match (*stage, number) {
                (Stage::Busy, _) if rng.random_bool(0.8) => {
                    Dealer::of_transaction(rng, now, retry_of.take(), *idle_seconds)
                }
                (Stage::Busy, _) => {
                    let steps = plan::ordinary(rng);
                    Dealer::ordinary(rng, now, steps)
                }
                (Stage::RaisingLevel, 0) => return Some((raise_level(), None)),
                (Stage::Auditing, 0) => return Some((txn::Operation::List.into(), None)),
                (Stage::ReadingAll, 0) => Dealer::ordinary(rng, now, plan::read_all()),
                _ => return None,
            });
        }
        dealer.as_ref().map(Dealer::operation).map(|(operation, once)| (operation, Some(once)))
    }
}

fn raise_level() -> Operation {
    let government = StoredConfig { revision: 1, bytes: "".into() };
    let amendment =
        ConfigUpdate { government, level: LEVEL, deed: None, successor: None, imported: None };
    Operation::Govern(admin::Operation::Amend(Box::new(amendment)))
}
