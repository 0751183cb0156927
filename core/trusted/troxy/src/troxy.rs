//! The Troxy stage.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use troika_wire::boundary::{FromReplica, OrderingStatus, RepliesWanted, ToReplica};
use troika_wire::bundle::{BUNDLE_OVERHEAD_BYTES, Bundle, BundleId, Contents, UnixMs};
use troika_wire::cache::Via;
use troika_wire::codec::{decode_each, encode, encode_into};
use troika_wire::envelope::{Continuation, Outcome, Reply, Request};
use troika_wire::epoch::{
    EpochCertificate, EpochStart, ForcedStart, MemberKeys, NodeKey, Position,
};
use troika_wire::limits::{BATCH_BYTES_MAX, BUNDLE_WINDOW, OPERATION_BYTES_MAX};
use troika_wire::receipt::Receipt;
use troika_wire::stage::{Stage, Time};
use troika_wire::{Digest, MacKey, NodeId, ReplicaContext};

use crate::fast_reads::FastReads;
use crate::flight::{Ballot, Flight, Pending, Verdict};
use crate::keys::{self, BundleTags, Vouchers};
use crate::messages::{Input, Out, Output, PeerMessage, Status, Ticket, Unavailable, Variant};
use crate::queue;
use crate::send_window::SendWindow;
use crate::waiters::Waiters;

const WAITING_REQUESTS_MAX: usize = 16 * 1024;
const WAITING_BYTES_MAX: usize = 64 * 1024 * 1024;
/// Each can bring 3.5 MiB of replies, which wait here for their vote.
const FLIGHTS_MAX: usize = 8;
const SECOND_RESEND_TICKS: u32 = 4;
const LATER_RESEND_TICKS: u32 = 8;
/// The share of a tick that this node's own replica may lag before replies are fetched.
const GRACE_PER_TICK: u32 = 4;
/// Timers are looked at in one pass over all bundles, at most this often in a tick.
const SWEEPS_PER_TICK_MAX: u32 = 16;

pub struct Troxy {
    seat: ReplicaContext,
    roster: MemberKeys,
    node_key: NodeKey,
    waiver: ForcedStart,
    fast_reads: FastReads,
    vigils: Waiters,
    clock: UnixMs,
    /// It stays as it is while no receipt wins a vote. Fresh readings would pile up, and then be
    /// executed as if all of the outage passed in a moment.
    announced_clock: UnixMs,
    bundle_tags: BundleTags,
    stamps: Vouchers<Digest>,
    status: Status,
    published: Option<Status>,
    waiting: VecDeque<Pending>,
    waiting_bytes: usize,
    flights: BTreeMap<u64, Flight>,
    allowance: SendWindow,
    next_sequence: u64,
    sweep_at: Option<Time>,
    /// The last replies had to be fetched, so the next are fetched without waiting.
    own_replica_lags: bool,
    outvoted_own_replica: bool,
}

impl Troxy {
    pub fn new(
        seat: &ReplicaContext,
        roster: &MemberKeys,
        cluster_key: &MacKey,
        node_key: NodeKey,
    ) -> Self {
        let ordering = OrderingStatus {
            epoch: 0,
            view: 0,
            leader: NodeId(0),
            established: false,
            cause: None,
        };
        Self {
            seat: seat.clone(),
            roster: roster.clone(),
            node_key,
            waiver: ForcedStart::default(),
            fast_reads: FastReads::new(cluster_key),
            vigils: Waiters::default(),
            clock: 0,
            announced_clock: 0,
            bundle_tags: BundleTags::new(cluster_key, seat.protocol),
            stamps: keys::stamps(cluster_key),
            status: Status { ordering, executed: 0 },
            published: None,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            flights: BTreeMap::new(),
            allowance: SendWindow::default(),
            next_sequence: 0,
            sweep_at: None,
            own_replica_lags: false,
            outvoted_own_replica: false,
        }
    }

    fn accept(
        &self,
        now: Time,
        ticket: Ticket,
        request: Request,
        out: &mut Out,
    ) -> Option<Pending> {
        let expires = now + self.seat.settings.request_timeout();
        let (via, cache_key, variant) = (Via::Bypass, None, None);
        let pending = Pending { ticket, request, expires, since: now, via, cache_key, variant };
        if pending.request.operation.len() > OPERATION_BYTES_MAX {
            pending.fail(Unavailable::TooLarge, out);
        } else if self.waiting.len() + self.fast_reads.waiting() >= WAITING_REQUESTS_MAX
            || self.waiting_bytes >= WAITING_BYTES_MAX
        {
            pending.fail(Unavailable::Overloaded, out);
        } else {
            return Some(pending);
        }
        None
    }

    fn read(
        &mut self,
        now: Time,
        (ticket, request, variant): (Ticket, Request, Option<Box<Variant>>),
        out: &mut Out,
    ) {
        let read = self.accept(now, ticket, request, out);
        let missed = read.and_then(|read| self.fast_reads.read(now, Pending { variant, ..read }));
        self.enqueue(missed);
    }

    fn enqueue(&mut self, requests: impl IntoIterator<Item = Pending>) {
        for pending in requests {
            self.waiting_bytes += pending.request.size_bytes();
            self.sweep_by(pending.expires);
            self.waiting.push_back(pending);
        }
    }

    /// Bundles whatever has arrived in this turn, as far as the window allows.
    fn launch(&mut self, now: Time, out: &mut Out) {
        while self.seat.is_member()
            && !self.waiting.is_empty()
            && self.next_sequence - self.lowest() < BUNDLE_WINDOW
            && self.allowance.room() > 0
            && (self.flights.len() < FLIGHTS_MAX || !self.seat.settings.batching)
        {
            let (requests, body) = self.take_bundle_of_requests();
            let bundle = self.seal(body);
            let sequence = bundle.id().sequence;
            submit(self.seat.me, self.status.ordering.leader, &bundle, out);

            let shows_base_latency = self.allowance.launched(bundle.size_bytes());
            let resend_at = now + self.allowance.patience(&self.seat.settings);
            let flight = Flight::new(bundle, requests, now, resend_at, shows_base_latency);
            self.sweep_by(flight.deadline());
            self.flights.insert(sequence, flight);
        }
    }

    fn lowest(&self) -> u64 {
        self.flights.keys().next().copied().unwrap_or(self.next_sequence)
    }

    fn seal(&mut self, body: Bytes) -> Bundle {
        let (ReplicaContext { me: origin, incarnation, .. }, lowest) = (&self.seat, self.lowest());
        let id =
            BundleId { origin: *origin, incarnation: *incarnation, sequence: self.next_sequence };
        self.next_sequence += 1;
        let body = match self.bundle_tags.body_key(&id) {
            Some(key) => key.apply(body),
            None => body,
        };
        Bundle::new(id, self.seat.members.epoch(), lowest, body, |header| {
            self.bundle_tags.tag(header)
        })
    }

    /// For a bundle that needs no reply. It goes to every replica, so that none can censor it.
    fn announce(&mut self, contents: &Contents, out: &mut Out) {
        let bundle = self.seal(encode(contents).into());
        submit(self.seat.me, self.seat.me, &bundle, out);
        out.broadcast(PeerMessage::Bundle(bundle));
    }

    fn announce_clock(&mut self, out: &mut Out) {
        if self.seat.is_member() && self.announced_clock > 0 {
            self.announce(&Contents::Clock(self.announced_clock), out);
        }
    }

    fn enter(&mut self, now: Time, certificate: Box<EpochCertificate>, out: &mut Out) {
        if certificate.start.successor.is_some() {
            out.outputs
                .extend(self.roster.after(&certificate).map(|_| Output::Handover(certificate)));
        } else if certificate.epoch() > self.seat.members.epoch()
            && self.roster.verify(&certificate)
        {
            self.seat.members = certificate.members().clone();
            self.fast_reads.enter(now, &self.seat.members);
            self.vigils.wake_all(out);
            // The agreed time has stood still since the last epoch.
            self.announced_clock = self.clock;
            self.announce_clock(out);
        }
    }

    /// A signature is one replica's word, and only a quorum of them moves anything. But an epoch
    /// is ended only by its own members, so any n-f of their marks show that it is over.
    fn sign(&mut self, start: Box<EpochStart>, out: &mut Out) {
        match start.follows {
            None if self.waiver.allows(&start) => {}
            Some(epoch) if epoch == self.seat.members.epoch() && self.seat.is_member() => {
                self.fast_reads.end_epoch(epoch)
            }
            _ => return,
        }
        let signature = self.node_key.sign(&self.roster, &start);
        out.output(Output::Replica(ToReplica::Signed(start, signature)));
    }

    fn take_bundle_of_requests(&mut self) -> (Vec<Option<Pending>>, Bytes) {
        let (mut count, mut bytes) = (0usize, 0);
        for pending in self.waiting.iter().take(self.seat.settings.bundle_requests_max()) {
            if bytes + pending.request.size_bytes() > BATCH_BYTES_MAX - 2 * BUNDLE_OVERHEAD_BYTES
                || bytes >= self.allowance.room()
            {
                break;
            }
            count += 1;
            bytes += pending.request.size_bytes();
        }
        self.waiting_bytes -= bytes;
        let mut body = Vec::with_capacity(bytes + 3);
        // The start of `Contents::Requests`: its variant, and its length.
        encode_into(&(0u32, count), &mut body);
        let taken = self.waiting.drain(..count).inspect(|one| encode_into(&one.request, &mut body));
        (taken.map(Some).collect(), body.into())
    }

    fn handle_replica(&mut self, now: Time, message: FromReplica, out: &mut Out) {
        match message {
            FromReplica::Sign(start) => self.sign(start, out),
            FromReplica::Enter(certificate) => self.enter(now, certificate, out),
            FromReplica::Health(health) => out.output(Output::Health(health)),
            FromReplica::Pillar(status) => out.output(Output::Pillar(status)),
            FromReplica::DiskError(error) => out.output(Output::DiskError(error)),
            FromReplica::Apply(application) => {
                self.announce(&Contents::Admission(application, self.clock), out)
            }
            FromReplica::Executed { receipt, .. }
                if !self.seat.is_member()
                    || receipt.epoch > self.seat.members.epoch()
                    || !receipt.written.is_within_limit() => {}
            FromReplica::Executed { receipt, own_replies } => {
                self.status.executed = receipt.order;
                let digest = receipt.digest();
                let stamp = self.stamps.tag(self.seat.me, &digest);
                self.fast_reads.raise_mark(receipt.position());
                self.count(now, self.seat.me, &receipt, digest, own_replies, out);
                out.broadcast(PeerMessage::Receipt(receipt, stamp));
            }
            FromReplica::Replies(RepliesWanted { origin, sequence, .. }, bytes) => {
                out.send(origin, PeerMessage::Replies { sequence, bytes });
            }
            FromReplica::Status(status) => {
                let is_news = std::mem::replace(&mut self.status.ordering, status) != status;
                if is_news && status.established {
                    for flight in self.flights.values() {
                        submit(self.seat.me, status.leader, &flight.bundle, out);
                    }
                }
            }
        }
    }

    /// Counts a receipt as one node's ballot for each of this Troxy's bundles in it.
    fn count(
        &mut self,
        now: Time,
        node: NodeId,
        receipt: &Receipt,
        digest: Digest,
        own_replies: Vec<Bytes>,
        out: &mut Out,
    ) {
        // First, so that the cache has dropped what a write changed before that is acknowledged.
        let wake = |written: &_| self.vigils.hear(written, out);
        self.fast_reads.hear_receipt(&self.seat, (node, receipt, digest), wake);
        let (me, quorum) = (self.seat.me, self.seat.quorum());
        let mut own_replies = own_replies.into_iter();
        for (id, replies) in receipt.replies.iter().filter(|(id, _)| id.origin == me) {
            let bytes = own_replies.next();
            let Some(flight) = self.flights.get_mut(&id.sequence) else { continue };
            if id.incarnation != self.seat.incarnation {
                continue;
            }
            let bytes = bytes.filter(|bytes| Digest::of_bytes(bytes) == *replies);
            let ballot =
                Ballot { node, order: receipt.order, receipt: digest, replies: *replies, bytes };
            if let Some(mut holders) = flight.cast(ballot, quorum) {
                holders.retain(|holder| *holder != me);
                let fetch_at = now + self.seat.settings.tick() / GRACE_PER_TICK;
                flight.verdict = Some(Verdict {
                    position: receipt.position(),
                    replies: *replies,
                    holders,
                    fetch_at,
                });
            }
            self.conclude(now, id.sequence, out);
        }
    }

    /// Answers the clients if the vote is won and its bytes are here, or else sees to the bytes.
    fn conclude(&mut self, now: Time, sequence: u64, out: &mut Out) {
        let Some(flight) = self.flights.get_mut(&sequence) else { return };
        if let Some(bytes) = flight.voted_bytes() {
            self.own_replica_lags = false;
            return self.answer(now, sequence, &bytes, out);
        }
        let outvoted = flight.has_voted_on_verdict(self.seat.me);
        let Some(verdict) = &mut flight.verdict else { return };
        if outvoted || self.own_replica_lags {
            fetch(sequence, verdict, now + self.seat.settings.tick(), out);
        }
        let fetch_at = verdict.fetch_at;
        if outvoted && !std::mem::replace(&mut self.outvoted_own_replica, true) {
            tracing::warn!("this node's replica gave replies that lost the vote");
        }
        self.sweep_by(fetch_at);
    }

    fn accept_fetched(&mut self, now: Time, sequence: u64, bytes: &Bytes, out: &mut Out) {
        let verdict = self.flights.get(&sequence).and_then(|flight| flight.verdict.as_ref());
        if verdict.is_some_and(|verdict| verdict.replies == Digest::of_bytes(bytes)) {
            self.own_replica_lags = true;
            self.answer(now, sequence, bytes, out);
        }
    }

    fn answer(&mut self, now: Time, sequence: u64, voted: &Bytes, out: &mut Out) {
        let Some(flight) = self.flights.remove(&sequence) else { return };
        self.allowance.landed(flight.bundle.size_bytes(), flight.resends == 0);
        self.allowance.note_latency(now - flight.launched_at, flight.shows_base_latency);
        let mut outcomes = decode_each::<Outcome>(voted);
        let position = flight.verdict.map_or(Position::default(), |verdict| verdict.position);
        let mut again = Vec::new();
        for pending in flight.requests {
            let outcome = outcomes.next();
            let Some(pending) = pending else { continue };
            match outcome {
                Some(Outcome::Replied(
                    mut reply @ Reply { continuation: Some(Continuation::WhenWritten(_)), .. },
                )) => {
                    let keys = std::mem::take(&mut reply.depends_on);
                    out.output(Output::Answer(pending.ticket, Ok(reply), pending.via));
                    match self.fast_reads.has_spared(&keys, position) {
                        true => self.vigils.begin(pending.ticket, keys),
                        false => out.output(Output::Woken(pending.ticket, 0)),
                    }
                }
                Some(Outcome::Replied(mut reply)) => {
                    self.fast_reads.learn(now, &pending, position, &mut reply);
                    out.output(Output::Answer(pending.ticket, Ok(reply), pending.via));
                }
                Some(Outcome::KeyReused) => pending.fail(Unavailable::KeyReused, out),
                Some(Outcome::AskAgain) => again.push(pending),
                None => pending.fail(Unavailable::NoQuorum, out),
            }
        }
        if !again.is_empty() {
            for pending in again.into_iter().rev() {
                self.waiting_bytes += pending.request.size_bytes();
                self.waiting.push_front(pending);
            }
            queue::take_turns(&mut self.waiting);
        }
    }

    fn sweep(&mut self, now: Time, out: &mut Out) {
        let (me, tick) = (self.seat.me, self.seat.settings.tick());

        self.waiting.retain(|pending| {
            if now >= pending.expires {
                self.waiting_bytes -= pending.request.size_bytes();
                pending.fail(Unavailable::NoQuorum, out);
            }
            now < pending.expires
        });

        self.flights.retain(|sequence, flight| {
            for request in &mut flight.requests {
                if let Some(pending) = request.take_if(|pending| now >= pending.expires) {
                    pending.fail(Unavailable::NoQuorum, out);
                }
            }
            if flight.requests.iter().all(Option::is_none) {
                self.allowance.landed(flight.bundle.size_bytes(), false);
                return false;
            }
            if let Some(verdict) = flight.verdict.as_mut().filter(|one| now >= one.fetch_at) {
                fetch(*sequence, verdict, now + tick, out);
            }
            // To every replica, so that all of them watch the leader order it.
            if now >= flight.resend_at {
                out.broadcast(PeerMessage::Bundle(flight.bundle.clone()));
                submit(me, me, &flight.bundle, out);
                self.allowance.note_late(*sequence, self.next_sequence);
                flight.resends += 1;
                let ticks =
                    if flight.resends == 1 { SECOND_RESEND_TICKS } else { LATER_RESEND_TICKS };
                flight.resend_at = now + ticks * tick;
            }
            true
        });

        let expiries = self.waiting.iter().map(|pending| pending.expires);
        let next = self.flights.values().map(Flight::deadline).chain(expiries).min();
        self.sweep_at = next.map(|next| next.max(now + tick / SWEEPS_PER_TICK_MAX));
    }

    fn sweep_by(&mut self, time: Time) {
        self.sweep_at = Some(self.sweep_at.map_or(time, |planned| planned.min(time)));
    }
}

fn submit(me: NodeId, to: NodeId, bundle: &Bundle, out: &mut Out) {
    match to == me {
        true => out.output(Output::Replica(ToReplica::Submit(bundle.clone()))),
        false => out.send(to, PeerMessage::Bundle(bundle.clone())),
    }
}

fn fetch(sequence: u64, verdict: &mut Verdict, again_at: Time, out: &mut Out) {
    if let Some(&holder) = verdict.holders.first() {
        out.send(holder, PeerMessage::FetchReplies { sequence, digest: verdict.replies });
        verdict.holders.rotate_left(1);
    }
    verdict.fetch_at = again_at;
}

impl Stage for Troxy {
    type Peer = PeerMessage;
    type Input = Input;
    type Output = Output;

    fn handle_peer(&mut self, now: Time, from: NodeId, message: PeerMessage, out: &mut Out) {
        match message {
            PeerMessage::Bundle(bundle) => {
                if self.bundle_tags.is_genuine(bundle.seal()) {
                    out.output(Output::Replica(ToReplica::Submit(bundle)));
                }
            }
            PeerMessage::Receipt(receipt, stamp) => {
                let digest = receipt.digest();
                if self.stamps.is_genuine(from, &digest, &stamp) {
                    self.count(now, from, &receipt, digest, Vec::new(), out);
                }
            }
            PeerMessage::Probe(nonce) => self.fast_reads.answer_probe(&self.seat, from, nonce, out),
            PeerMessage::ReadIndex(mark, tag) => {
                self.fast_reads.hear_mark(&self.seat, from, &mark, &tag)
            }
            PeerMessage::FetchReplies { sequence, digest } => {
                let wanted = RepliesWanted { origin: from, sequence, digest };
                out.output(Output::Replica(ToReplica::FindReplies(wanted)));
            }
            PeerMessage::Replies { sequence, bytes } => {
                self.accept_fetched(now, sequence, &bytes, out)
            }
        }
    }

    fn handle_input(&mut self, now: Time, input: Input, out: &mut Out) {
        match input {
            Input::Request(ticket, request) => self.enqueue(self.accept(now, ticket, request, out)),
            Input::Read(ticket, request) => self.read(now, (ticket, request, None), out),
            Input::ReadVariant(ticket, request, variant) => {
                self.read(now, (ticket, request, Some(variant)), out)
            }
            Input::Wake(ticket) => self.vigils.wake(ticket, out),
            Input::Configure(settings) => self.fast_reads.configure(settings),
            Input::Waive(waiver) => {
                self.waiver = waiver.clone();
                out.output(Output::Replica(ToReplica::Waive(waiver)));
            }
            Input::Depose(epoch, view) => {
                out.output(Output::Replica(ToReplica::Depose(epoch, view)))
            }
            Input::Replica(message) => self.handle_replica(now, message, out),
            Input::Clock(reading) => {
                self.clock = reading;
                if !self.vigils.is_silent() || self.announced_clock == 0 {
                    self.announced_clock = reading;
                }
                self.announce_clock(out);
                self.vigils.tick(out);
                out.output(Output::Cache(self.fast_reads.condition()));
            }
        }
    }

    fn end_turn(&mut self, now: Time, out: &mut Out) {
        let missed = self.fast_reads.end_turn(now, &self.seat, out);
        self.enqueue(missed);
        if self.sweep_at.is_some_and(|time| now >= time) {
            self.sweep(now, out);
        }
        self.launch(now, out);
        if self.published.replace(self.status) != Some(self.status) {
            out.output(Output::Status(self.status));
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.sweep_at.into_iter().chain(self.fast_reads.deadline()).min()
    }

    fn retained(&self) -> usize {
        self.waiting.len() + self.flights.len() + self.fast_reads.waiting()
    }
}
