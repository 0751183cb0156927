//! Clients of the key-value service: writers, readers of ranges, and watchers that resume on
//! another node when theirs fails.

use std::collections::BTreeMap;

use bytes::Bytes;
use rand::RngExt;
use troika_operations::kv::{
    self, KeySelector, KvAction, KvOperation, KvOutcome, KvStepResult, KvWatch, ReadOptions,
    Revision, Watcher,
};
use troika_operations::{ClientOperation, Response};
use troika_troxy::{Input, Ticket};
use troika_wire::cache::Via;
use troika_wire::codec::decode;
use troika_wire::envelope::{Continuation, Reply, Request};

use crate::checkers::{KeyHistory, KeyRead, KeyWrite, Violation, check_watches};
use crate::node::{LocalMessage, StagePort};
use crate::world::{HostId, World};

const FIRST_TICKET: Ticket = 1 << 62;
const KEYS: [&str; 5] = ["a/1", "a/2", "b/1", "b/2", "c"];
const REQUESTS_PER_HOST_MAX: usize = 3;
/// The probability, per step and host, that a client sends a request.
const REQUEST_CHANCE: f64 = 0.15;
const MOVE_CHANCE: f64 = 0.01;

pub fn owns(ticket: Ticket) -> bool {
    (FIRST_TICKET..2 * FIRST_TICKET).contains(&ticket)
}

#[derive(Default)]
pub struct KvClients {
    history: KeyHistory,
    watchers: Vec<Watcher>,
    /// Each request's host, boot number and job.
    in_flight: BTreeMap<Ticket, (HostId, u64, Job)>,
    tickets_issued: u64,
    /// The highest revision that a writer or reader has received.
    pub latest: Revision,
}

enum Job {
    Write(Bytes),
    Read(KeySelector, Revision),
    Watch(usize),
}

impl KvClients {
    pub fn begin() -> Self {
        let watched = [
            KeySelector::From("a".into()),
            KeySelector::with_prefix("b/".into()),
            KeySelector::One("c".into()),
        ];
        let watchers =
            watched.iter().map(|keys| Watcher::new(KvWatch::new(keys.clone(), Some(1)))).collect();
        let history = KeyHistory {
            watchers: watched.map(|keys| (keys, Vec::new())).into(),
            ..KeyHistory::default()
        };
        Self { history, watchers, ..Self::default() }
    }

    pub fn events(&self) -> usize {
        self.history.watchers.iter().map(|(_, responses)| responses.iter().flatten().count()).sum()
    }

    /// The revision that every watcher is known to have reached.
    pub fn through(&self) -> Revision {
        self.watchers.iter().map(Watcher::delivered_revision).min().unwrap_or(0)
    }

    pub fn check(&self) -> Result<(), Violation> {
        check_watches(&self.history, self.through())
    }
}

impl World {
    pub(crate) fn step_kv_clients(&mut self) {
        let running: Vec<HostId> =
            (0..self.hosts.len()).filter(|id| self.hosts[*id].running.is_some()).collect();
        if self.kv_clients.watchers.is_empty() || running.is_empty() {
            return;
        }
        let hosts = &self.hosts;
        self.kv_clients
            .in_flight
            .retain(|_, (host, boots, _)| running.contains(host) && hosts[*host].boots == *boots);
        for &host in &running {
            let waiting = self.kv_clients.in_flight.values().filter(|(at, ..)| *at == host).count();
            if waiting < REQUESTS_PER_HOST_MAX && self.rng.random_bool(REQUEST_CHANCE) {
                self.send_random_kv_request(host);
            }
        }
        for number in 0..self.kv_clients.watchers.len() {
            let is_match = |job: &Job| matches!(job, Job::Watch(own) if *own == number);
            let ticket = self
                .kv_clients
                .in_flight
                .iter()
                .find(|(_, (.., job))| is_match(job))
                .map(|(ticket, _)| *ticket);
            if ticket.is_some() && !self.rng.random_bool(MOVE_CHANCE) {
                continue;
            }
            if let Some((ticket, (host, ..))) =
                ticket.and_then(|ticket| self.kv_clients.in_flight.remove_entry(&ticket))
            {
                self.post(host, StagePort::Client, LocalMessage::Troxy(Input::Wake(ticket)));
            }
            self.resume_watcher(
                number,
                running[self.kv_clients.tickets_issued as usize % running.len()],
            );
        }
    }

    pub(crate) fn handle_kv_reply(
        &mut self,
        host: HostId,
        ticket: Ticket,
        reply: Option<Reply>,
        via: Via,
    ) -> Result<(), Violation> {
        let Some(((_, boots, job), reply)) = self.kv_clients.in_flight.remove(&ticket).zip(reply)
        else {
            return Ok(());
        };
        let unexpected = || {
            Violation::new(
                "linearizability",
                format!("a client received the unexpected reply {reply:?}"),
            )
        };
        let Ok(Response::Kv(kv::KvResponse { revision, outcome: Ok(outcome) })) =
            decode(&reply.body)
        else {
            return Err(unexpected());
        };
        let KvClients { history, watchers, in_flight, latest, .. } = &mut self.kv_clients;
        match (job, outcome) {
            (Job::Write(value), KvOutcome::Ran(_)) => {
                history.writes.get_mut(&value).ok_or_else(unexpected)?.acknowledged_at =
                    Some(revision);
                *latest = revision.max(*latest);
            }
            (Job::Read(keys, earliest), KvOutcome::Ran(mut effects)) => {
                let Some(KvStepResult::Accessed { found, .. }) = effects.pop() else {
                    return Err(unexpected());
                };
                let revision =
                    revision.max(if via == Via::Cache { self.hosts[host].revision } else { 0 });
                history.reads.push(KeyRead { keys, earliest, revision, items: found.items });
                *latest = revision.max(*latest);
            }
            (Job::Watch(number), KvOutcome::Events(events)) => {
                let next = reply.continuation.as_ref().ok_or_else(unexpected)?;
                let whole =
                    watchers[number].handle_reply(revision, events, next).ok_or_else(unexpected)?;
                history.watchers[number]
                    .1
                    .push(whole.into_iter().map(|event| event.item).collect());
                match next {
                    Continuation::WhenWritten(_) => {
                        _ = in_flight.insert(ticket, (host, boots, Job::Watch(number)))
                    }
                    Continuation::AtOnce(_) => self.request_events(number, host),
                }
            }
            _ => return Err(unexpected()),
        }
        Ok(())
    }

    pub(crate) fn wake_watcher(&mut self, ticket: Ticket, unchanged_through: Revision) {
        if let Some((host, _, Job::Watch(number))) = self.kv_clients.in_flight.remove(&ticket) {
            self.kv_clients.watchers[number].skip_through(unchanged_through);
            self.request_events(number, host);
        }
    }

    /// Resumes after the revision of the last received event, as a real client does.
    fn resume_watcher(&mut self, number: usize, host: HostId) {
        let (keys, responses) = &self.kv_clients.history.watchers[number];
        let from = responses.iter().flatten().next_back().map_or(1, |last| last.modified + 1);
        self.kv_clients.watchers[number] = Watcher::new(KvWatch::new(keys.clone(), Some(from)));
        self.request_events(number, host);
    }

    fn request_events(&mut self, number: usize, host: HostId) {
        let operation = self.kv_clients.watchers[number].next_operation(Revision::MAX);
        self.send_kv_request(host, Input::Request, operation, Job::Watch(number));
    }

    fn send_random_kv_request(&mut self, host: HostId) {
        let [put, other] =
            [(); 2].map(|()| Bytes::from(KEYS[self.rng.random_range(0..KEYS.len())]));
        if self.rng.random_bool(0.7) {
            let keys = KeySelector::with_prefix(put.slice(..1));
            let read =
                KvAction::Read { keys: keys.clone(), revision: None, options: ReadOptions::ALL };
            return self.send_kv_request(
                host,
                Input::Read,
                KvOperation::Run(vec![read.into()]),
                Job::Read(keys, self.kv_clients.latest),
            );
        }
        let (value, delete) = (
            Bytes::from(self.kv_clients.tickets_issued.to_string()),
            (other != put).then_some(other),
        );
        let mut program = vec![
            KvAction::Put {
                key: put.clone(),
                value: Some(value.clone()),
                lease: Some(0),
                with_previous: false,
            }
            .into(),
        ];
        program.extend(delete.clone().map(|key| {
            KvAction::Delete { keys: KeySelector::One(key), with_previous: false }.into()
        }));
        self.kv_clients
            .history
            .writes
            .insert(value.clone(), KeyWrite { put, delete, acknowledged_at: None });
        self.send_kv_request(host, Input::Request, KvOperation::Run(program), Job::Write(value));
    }

    fn send_kv_request(
        &mut self,
        host: HostId,
        input: fn(Ticket, Request) -> Input,
        operation: KvOperation,
        job: Job,
    ) {
        let ticket = FIRST_TICKET + self.kv_clients.tickets_issued;
        self.kv_clients.tickets_issued += 1;
        self.kv_clients.in_flight.insert(ticket, (host, self.hosts[host].boots, job));
        self.hosts[host].seen.requests += 1;
        let request = Request::new(
            Some(self.setup.credential),
            ClientOperation::from(operation).into_bytes(),
        );
        self.post(host, StagePort::Client, LocalMessage::Troxy(input(ticket, request)));
    }
}
