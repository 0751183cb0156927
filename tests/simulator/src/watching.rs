//! Clients of the key-value service: writers, readers of ranges, and watchers that resume on
//! another node when theirs fails.

use std::collections::BTreeMap;

use bytes::Bytes;
use rand::RngExt;
use troika_operations::kv::{
    self, Action, Effect, Keys, Operation, Outcome, Revision, Wanted, Watch, Watcher,
};
use troika_operations::site;
use troika_troxy::{Input, Ticket};
use troika_wire::cache::Via;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Reply, Request};

use crate::checkers::{KeyHistory, KeyRead, KeyWrite, Violation, check_watches};
use crate::node::{Local, Port};
use crate::world::{HostId, World};

const FIRST_TICKET: Ticket = 1 << 62;
const KEYS: [&str; 5] = ["a/1", "a/2", "b/1", "b/2", "c"];
const REQUESTS_PER_HOST_MAX: usize = 3;
/// The chance in a step, for each host, that a client asks something.
const EAGERNESS: f64 = 0.15;
const MOVE_CHANCE: f64 = 0.01;

pub fn owns(ticket: Ticket) -> bool {
    (FIRST_TICKET..2 * FIRST_TICKET).contains(&ticket)
}

#[derive(Default)]
pub struct Watching {
    history: KeyHistory,
    watchers: Vec<Watcher>,
    /// With the host, and which of its starts it went to.
    under_way: BTreeMap<Ticket, (HostId, u64, Job)>,
    tickets_drawn: u64,
    /// The latest that a writer or reader has been told.
    pub latest: Revision,
}

enum Job {
    Write(Bytes),
    Read(Keys, Revision),
    Watch(usize),
}

impl Watching {
    pub fn begin() -> Self {
        let watched =
            [Keys::From("a".into()), Keys::with_prefix("b/".into()), Keys::One("c".into())];
        let watchers =
            watched.iter().map(|keys| Watcher::new(Watch::new(keys.clone(), Some(1)))).collect();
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
        self.watchers.iter().map(Watcher::through).min().unwrap_or(0)
    }

    pub fn check(&self) -> Result<(), Violation> {
        check_watches(&self.history, self.through())
    }
}

impl World {
    pub(crate) fn step_keys(&mut self) {
        let running: Vec<HostId> =
            (0..self.hosts.len()).filter(|id| self.hosts[*id].running.is_some()).collect();
        if self.watching.watchers.is_empty() || running.is_empty() {
            return;
        }
        let hosts = &self.hosts;
        self.watching
            .under_way
            .retain(|_, (host, boots, _)| running.contains(host) && hosts[*host].boots == *boots);
        for &host in &running {
            let waiting = self.watching.under_way.values().filter(|(at, ..)| *at == host).count();
            if waiting < REQUESTS_PER_HOST_MAX && self.rng.random_bool(EAGERNESS) {
                self.access_keys(host);
            }
        }
        for number in 0..self.watching.watchers.len() {
            let is_its = |job: &Job| matches!(job, Job::Watch(own) if *own == number);
            let ticket = self
                .watching
                .under_way
                .iter()
                .find(|(_, (.., job))| is_its(job))
                .map(|(ticket, _)| *ticket);
            if ticket.is_some() && !self.rng.random_bool(MOVE_CHANCE) {
                continue;
            }
            if let Some((ticket, (host, ..))) =
                ticket.and_then(|ticket| self.watching.under_way.remove_entry(&ticket))
            {
                self.post(host, Port::Client, Local::Troxy(Input::Wake(ticket)));
            }
            self.resume_watcher(
                number,
                running[self.watching.tickets_drawn as usize % running.len()],
            );
        }
    }

    pub(crate) fn hear_keys(
        &mut self,
        host: HostId,
        ticket: Ticket,
        reply: Option<Reply>,
        via: Via,
    ) -> Result<(), Violation> {
        let Some(((_, boots, job), reply)) = self.watching.under_way.remove(&ticket).zip(reply)
        else {
            return Ok(());
        };
        let nonsense = || Violation::new("linearizability", format!("a client was told {reply:?}"));
        let Ok(site::Answer::Kv(kv::Answer { revision, outcome: Ok(outcome) })) =
            decode(&reply.body)
        else {
            return Err(nonsense());
        };
        let Watching { history, watchers, under_way, latest, .. } = &mut self.watching;
        match (job, outcome) {
            (Job::Write(value), Outcome::Ran(_)) => {
                history.writes.get_mut(&value).ok_or_else(nonsense)?.acknowledged_at =
                    Some(revision);
                *latest = revision.max(*latest);
            }
            (Job::Read(keys, earliest), Outcome::Ran(mut effects)) => {
                let Some(Effect::Accessed { found, .. }) = effects.pop() else {
                    return Err(nonsense());
                };
                let revision =
                    revision.max(if via == Via::Cache { self.hosts[host].revision } else { 0 });
                history.reads.push(KeyRead { keys, earliest, revision, items: found.items });
                *latest = revision.max(*latest);
            }
            (Job::Watch(number), Outcome::Events(events)) => {
                let next = reply.continuation.as_ref().ok_or_else(nonsense)?;
                let whole = watchers[number].take(events, next).ok_or_else(nonsense)?;
                history.watchers[number]
                    .1
                    .push(whole.into_iter().map(|event| event.item).collect());
                match next {
                    Continuation::WhenWritten(_) => {
                        _ = under_way.insert(ticket, (host, boots, Job::Watch(number)))
                    }
                    Continuation::AtOnce(_) => self.ask_for_events(number, host),
                }
            }
            _ => return Err(nonsense()),
        }
        Ok(())
    }

    pub(crate) fn wake_watcher(&mut self, ticket: Ticket, spared_through: Revision) {
        if let Some((host, _, Job::Watch(number))) = self.watching.under_way.remove(&ticket) {
            self.watching.watchers[number].skip_through(spared_through);
            self.ask_for_events(number, host);
        }
    }

    /// As a client does: after the last revision that it has an event of.
    fn resume_watcher(&mut self, number: usize, host: HostId) {
        let (keys, responses) = &self.watching.history.watchers[number];
        let from = responses.iter().flatten().next_back().map_or(1, |last| last.modified + 1);
        self.watching.watchers[number] = Watcher::new(Watch::new(keys.clone(), Some(from)));
        self.ask_for_events(number, host);
    }

    fn ask_for_events(&mut self, number: usize, host: HostId) {
        let operation = self.watching.watchers[number].ask(Revision::MAX);
        self.ask_keys(host, Input::Request, operation, Job::Watch(number));
    }

    fn access_keys(&mut self, host: HostId) {
        let [put, other] =
            [(); 2].map(|()| Bytes::from(KEYS[self.rng.random_range(0..KEYS.len())]));
        if self.rng.random_bool(0.7) {
            let keys = Keys::with_prefix(put.slice(..1));
            let read = Action::Read { keys: keys.clone(), revision: None, wanted: Wanted::ALL };
            return self.ask_keys(
                host,
                Input::Read,
                Operation::Run(vec![read.into()]),
                Job::Read(keys, self.watching.latest),
            );
        }
        let (value, delete) =
            (Bytes::from(self.watching.tickets_drawn.to_string()), (other != put).then_some(other));
        let mut program = vec![
            Action::Put {
                key: put.clone(),
                value: Some(value.clone()),
                lease: Some(0),
                with_previous: false,
            }
            .into(),
        ];
        program.extend(
            delete
                .clone()
                .map(|key| Action::Delete { keys: Keys::One(key), with_previous: false }.into()),
        );
        self.watching
            .history
            .writes
            .insert(value.clone(), KeyWrite { put, delete, acknowledged_at: None });
        self.ask_keys(host, Input::Request, Operation::Run(program), Job::Write(value));
    }

    fn ask_keys(
        &mut self,
        host: HostId,
        input: fn(Ticket, Request) -> Input,
        operation: Operation,
        job: Job,
    ) {
        let ticket = FIRST_TICKET + self.watching.tickets_drawn;
        self.watching.tickets_drawn += 1;
        self.watching.under_way.insert(ticket, (host, self.hosts[host].boots, job));
        self.hosts[host].seen.requests += 1;
        let request = Request::new(
            Some(self.provision.credential),
            encode(&site::Operation::from(operation)),
        );
        self.post(host, Port::Client, Local::Troxy(input(ticket, request)));
    }
}
