//! The Troxy stage: bundles requests, counts receipts as votes, and answers clients.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use troika_wire::boundary::{FromReplica, OrderingStatus, RepliesQuery, ToReplica};
use troika_wire::bundle::{BUNDLE_OVERHEAD_BYTES, Bundle, BundleContents, BundleId, UnixMs};
use troika_wire::cache::Via;
use troika_wire::codec::{decode_each, encode, encode_into};
use troika_wire::envelope::{Continuation, Reply, Request, RequestOutcome};
use troika_wire::epoch::{
    EpochCertificate, EpochStart, ForcedStart, MemberKeys, NodeKey, Position,
};
use troika_wire::limits::{BATCH_BYTES_MAX, BUNDLE_WINDOW, OPERATION_BYTES_MAX};
use troika_wire::receipt::{Receipt, WrittenKeys};
use troika_wire::stage::{Stage, Time};
use troika_wire::{Digest, MacKey, NodeId, OrderNumber, ReplicaContext};

use crate::fast_reads::FastReads;
use crate::in_flight::{InFlightBundle, PendingRequest, ReplyVote, VoteResult};
use crate::keys::{self, BundleTags, NodeMacs};
use crate::messages::{
    CacheVariant, Input, Out, Output, PeerMessage, ReplicaStatus, RequestError, Ticket,
};
use crate::queue;
use crate::send_window::SendWindow;
use crate::waiters::Waiters;

const WAITING_REQUESTS_MAX: usize = 16 * 1024;
const WAITING_BYTES_MAX: usize = 64 * 1024 * 1024;
/// Each bundle can have 3.5 MiB of replies, which are held here until they are voted on.
const IN_FLIGHT_MAX: usize = 8;
const SECOND_RESEND_TICKS: u32 = 4;
const LATER_RESEND_TICKS: u32 = 8;
/// This node's own replica may lag by a tick divided by this before replies are fetched from a
/// peer.
const GRACE_PER_TICK: u32 = 4;
/// Timers are checked in one pass over all bundles, at most this many times per tick.
const SWEEPS_PER_TICK_MAX: u32 = 16;
const EXTRA_READING_STEP_MS: u64 = 200;

pub struct Troxy {
    context: ReplicaContext,
    member_keys: MemberKeys,
    node_key: NodeKey,
    forced_start: ForcedStart,
    fast_reads: FastReads,
    waiters: Waiters,
    clock: UnixMs,
    clock_read_at: Time,
    /// When the clock will show a time that the replica wants a reading of, and that time.
    extra_reading: Option<(Time, UnixMs)>,
    /// Frozen while no receipt reaches a quorum. Otherwise fresh readings would queue up, and then
    /// be executed as if the whole outage had passed in an instant.
    announced_clock: UnixMs,
    /// The sequence number of the last clock reading.
    last_reading: Option<u64>,
    /// The next reading is sent as soon as a quorum has executed this batch. A fast replica's
    /// background work would otherwise queue up at the others, ahead of the clients' requests.
    next_reading_after: Option<OrderNumber>,
    bundle_tags: BundleTags,
    receipt_macs: NodeMacs<Digest>,
    status: ReplicaStatus,
    published: Option<ReplicaStatus>,
    waiting: VecDeque<PendingRequest>,
    waiting_bytes: usize,
    in_flight: BTreeMap<u64, InFlightBundle>,
    send_window: SendWindow,
    next_sequence: u64,
    sweep_at: Option<Time>,
    /// The last replies had to be fetched, so the next are fetched without waiting.
    own_replica_lags: bool,
    outvoted_own_replica: bool,
}

impl Troxy {
    pub fn new(
        context: &ReplicaContext,
        member_keys: &MemberKeys,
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
            context: context.clone(),
            member_keys: member_keys.clone(),
            node_key,
            forced_start: ForcedStart::default(),
            fast_reads: FastReads::new(cluster_key),
            waiters: Waiters::default(),
            clock: 0,
            clock_read_at: Time::ZERO,
            extra_reading: None,
            announced_clock: 0,
            last_reading: None,
            next_reading_after: None,
            bundle_tags: BundleTags::new(cluster_key, context.protocol),
            receipt_macs: keys::receipt_macs(cluster_key),
            status: ReplicaStatus { ordering, executed: 0, last_write: 0 },
            published: None,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            in_flight: BTreeMap::new(),
            send_window: SendWindow::default(),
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
    ) -> Option<PendingRequest> {
        let expires = now + self.context.settings.request_timeout();
        let (via, cache_key, variant) = (Via::Bypass, None, None);
        let pending =
            PendingRequest { ticket, request, expires, since: now, via, cache_key, variant };
        if pending.request.operation.len() > OPERATION_BYTES_MAX {
            pending.fail(RequestError::TooLarge, out);
        } else if self.waiting.len() + self.fast_reads.waiting() >= WAITING_REQUESTS_MAX
            || self.waiting_bytes >= WAITING_BYTES_MAX
        {
            pending.fail(RequestError::Overloaded, out);
        } else {
            return Some(pending);
        }
        None
    }

    fn read(
        &mut self,
        now: Time,
        (ticket, request, variant): (Ticket, Request, Option<Box<CacheVariant>>),
        out: &mut Out,
    ) {
        let read = self.accept(now, ticket, request, out);
        let missed =
            read.and_then(|read| self.fast_reads.read(now, PendingRequest { variant, ..read }));
        self.enqueue(missed);
    }

    fn enqueue(&mut self, requests: impl IntoIterator<Item = PendingRequest>) {
        for pending in requests {
            self.waiting_bytes += pending.request.size_bytes();
            self.sweep_by(pending.expires);
            self.waiting.push_back(pending);
        }
    }

    /// Bundles the waiting requests, as far as the send window allows.
    fn send_bundles(&mut self, now: Time, out: &mut Out) {
        while self.context.is_member()
            && !self.waiting.is_empty()
            && self.next_sequence - self.lowest_unanswered() < BUNDLE_WINDOW
            && self.send_window.room() > 0
            && (self.in_flight.len() < IN_FLIGHT_MAX || !self.context.settings.batching)
        {
            let (requests, body) = self.take_bundle_of_requests();
            let bundle = self.make_bundle(body);
            let sequence = bundle.id().sequence;
            submit(self.context.me, self.status.ordering.leader, &bundle, out);

            let is_latency_sample = self.send_window.on_sent(bundle.size_bytes());
            let resend_at = now + self.send_window.resend_timeout(&self.context.settings);
            let flight = InFlightBundle::new(bundle, requests, now, resend_at, is_latency_sample);
            self.sweep_by(flight.deadline());
            self.in_flight.insert(sequence, flight);
        }
    }

    fn lowest_unanswered(&self) -> u64 {
        self.in_flight.keys().next().copied().unwrap_or(self.next_sequence)
    }

    fn make_bundle(&mut self, body: Bytes) -> Bundle {
        let ReplicaContext { me: origin, incarnation, .. } = self.context;
        let lowest = self.lowest_unanswered();
        let id = BundleId { origin, incarnation, sequence: self.next_sequence };
        self.next_sequence += 1;
        let body = match self.bundle_tags.body_key(&id) {
            Some(key) => key.apply(body),
            None => body,
        };
        Bundle::new(id, self.context.members.epoch(), lowest, body, |header| {
            self.bundle_tags.tag(header)
        })
    }

    /// For a bundle that needs no reply. It goes to every replica, so that none can censor it.
    fn announce(&mut self, contents: &BundleContents, out: &mut Out) {
        let bundle = self.make_bundle(encode(contents).into());
        if let BundleContents::Clock(_) = contents {
            self.last_reading = Some(bundle.id().sequence);
        }
        submit(self.context.me, self.context.me, &bundle, out);
        out.broadcast(PeerMessage::Bundle(bundle));
    }

    fn announce_clock(&mut self, out: &mut Out) {
        self.next_reading_after = None;
        if self.context.is_member() && self.announced_clock > 0 {
            self.announce(&BundleContents::Clock(self.announced_clock), out);
        }
    }

    fn enter_epoch(&mut self, now: Time, certificate: Box<EpochCertificate>, out: &mut Out) {
        if certificate.start.successor.is_some() {
            let next = self.member_keys.next_term(&certificate);
            out.outputs.extend(next.map(|_| Output::Handover(certificate)));
        } else if certificate.epoch() > self.context.members.epoch()
            && self.member_keys.verify(&certificate)
        {
            self.context.members = certificate.members().clone();
            self.fast_reads.enter(now, &self.context.members);
            self.waiters.reset(out);
            // The agreed time has not advanced since the last epoch.
            self.announced_clock = self.clock;
            self.announce_clock(out);
        }
    }

    /// One signature changes nothing; a quorum of them is needed. Only an epoch's own members may
    /// sign its end, so any n-f of their read indexes show that it is over.
    fn sign_epoch_start(&mut self, start: Box<EpochStart>, out: &mut Out) {
        match start.follows {
            None if self.forced_start.allows(&start) => {}
            Some(epoch) if epoch == self.context.members.epoch() && self.context.is_member() => {
                self.fast_reads.end_epoch(epoch)
            }
            _ => return,
        }
        let signature = self.node_key.sign(&self.member_keys, &start);
        out.output(Output::Replica(ToReplica::Signed(start, signature)));
    }

    fn take_bundle_of_requests(&mut self) -> (Vec<Option<PendingRequest>>, Bytes) {
        let (mut count, mut bytes) = (0usize, 0);
        for pending in self.waiting.iter().take(self.context.settings.bundle_requests_max()) {
            if bytes + pending.request.size_bytes() > BATCH_BYTES_MAX - 2 * BUNDLE_OVERHEAD_BYTES
                || bytes >= self.send_window.room()
            {
                break;
            }
            count += 1;
            bytes += pending.request.size_bytes();
        }
        self.waiting_bytes -= bytes;
        let mut body = Vec::with_capacity(bytes + 3);
        // The start of `BundleContents::Requests`: its variant, and its length.
        encode_into(&(0u32, count), &mut body);
        let taken = self.waiting.drain(..count).inspect(|one| encode_into(&one.request, &mut body));
        (taken.map(Some).collect(), body.into())
    }

    fn handle_replica(&mut self, now: Time, message: FromReplica, out: &mut Out) {
        match message {
            FromReplica::Sign(start) => self.sign_epoch_start(start, out),
            FromReplica::Enter(certificate) => self.enter_epoch(now, certificate, out),
            FromReplica::Health(health) => out.output(Output::Health(health)),
            FromReplica::Pillar(status) => out.output(Output::Pillar(status)),
            FromReplica::DiskError(error) => out.output(Output::DiskError(error)),
            FromReplica::RequestClockReading(after) => {
                if self.last_reading == Some(after) {
                    self.next_reading_after = Some(self.status.executed);
                }
            }
            FromReplica::RequestClockReadingAt(time) => {
                // Rounded up, so that many leases share a reading.
                let time =
                    time.div_ceil(EXTRA_READING_STEP_MS).saturating_mul(EXTRA_READING_STEP_MS);
                let wait = Time::from_millis(time.saturating_sub(self.clock));
                self.extra_reading = self.clock_read_at.checked_add(wait).map(|due| (due, time));
            }
            FromReplica::RequestAdmission(request) => {
                self.announce(&BundleContents::Admission(request, self.clock), out)
            }
            FromReplica::Executed { receipt, .. }
                if !self.context.is_member()
                    || receipt.epoch > self.context.members.epoch()
                    || !receipt.written.is_within_limit() => {}
            FromReplica::Executed { receipt, own_replies } => {
                self.status.executed = receipt.order;
                if !matches!(&receipt.written, WrittenKeys::Keys(keys) if keys.is_empty()) {
                    self.status.last_write = receipt.order;
                }
                let digest = receipt.digest();
                let mac = self.receipt_macs.tag(self.context.me, &digest);
                self.fast_reads.advance_read_index(receipt.position());
                self.count_receipt(now, self.context.me, &receipt, digest, own_replies, out);
                out.broadcast(PeerMessage::Receipt(receipt, mac));
            }
            FromReplica::Replies(RepliesQuery { origin, sequence, .. }, bytes) => {
                out.send(origin, PeerMessage::Replies { sequence, bytes });
            }
            FromReplica::Status(status) => {
                let has_changed = std::mem::replace(&mut self.status.ordering, status) != status;
                if has_changed && status.established {
                    for flight in self.in_flight.values() {
                        submit(self.context.me, status.leader, &flight.bundle, out);
                    }
                }
            }
        }
    }

    /// Counts a receipt as one node's vote for each of this Troxy's bundles in it.
    fn count_receipt(
        &mut self,
        now: Time,
        node: NodeId,
        receipt: &Receipt,
        digest: Digest,
        own_replies: Vec<Bytes>,
        out: &mut Out,
    ) {
        // Invalidate the cache first, so that it is current before a write is acknowledged.
        let wake = |written: &_| self.waiters.on_written(written, out);
        self.fast_reads.on_receipt(&self.context, (node, receipt, digest), wake);
        let (me, quorum) = (self.context.me, self.context.quorum());
        let mut own_replies = own_replies.into_iter();
        for (id, replies) in receipt.replies.iter().filter(|(id, _)| id.origin == me) {
            let bytes = own_replies.next();
            let Some(flight) = self.in_flight.get_mut(&id.sequence) else { continue };
            if id.incarnation != self.context.incarnation {
                continue;
            }
            let bytes = bytes.filter(|bytes| Digest::of_bytes(bytes) == *replies);
            let vote =
                ReplyVote { node, order: receipt.order, receipt: digest, replies: *replies, bytes };
            if let Some(mut holders) = flight.add_vote(vote, quorum) {
                holders.retain(|holder| *holder != me);
                let fetch_at = now + self.context.settings.tick() / GRACE_PER_TICK;
                let position = receipt.position();
                flight.result = Some(VoteResult { position, replies: *replies, holders, fetch_at });
            }
            self.try_complete(now, id.sequence, out);
        }
    }

    /// Answers the clients if there is a quorum and the bytes are here. Otherwise arranges to fetch
    /// them.
    fn try_complete(&mut self, now: Time, sequence: u64, out: &mut Out) {
        let Some(flight) = self.in_flight.get_mut(&sequence) else { return };
        if let Some(bytes) = flight.voted_bytes() {
            self.own_replica_lags = false;
            return self.complete(now, sequence, &bytes, out);
        }
        let outvoted = flight.has_voted_at_result_position(self.context.me);
        let Some(result) = &mut flight.result else { return };
        if outvoted || self.own_replica_lags {
            fetch(sequence, result, now + self.context.settings.tick(), out);
        }
        let fetch_at = result.fetch_at;
        if outvoted && !std::mem::replace(&mut self.outvoted_own_replica, true) {
            tracing::warn!("this node's replica gave replies that lost the vote");
        }
        self.sweep_by(fetch_at);
    }

    fn accept_fetched(&mut self, now: Time, sequence: u64, bytes: &Bytes, out: &mut Out) {
        let result = self.in_flight.get(&sequence).and_then(|flight| flight.result.as_ref());
        if result.is_some_and(|result| result.replies == Digest::of_bytes(bytes)) {
            self.own_replica_lags = true;
            self.complete(now, sequence, bytes, out);
        }
    }

    fn complete(&mut self, now: Time, sequence: u64, voted: &Bytes, out: &mut Out) {
        let Some(flight) = self.in_flight.remove(&sequence) else { return };
        self.send_window.on_completed(flight.bundle.size_bytes(), flight.resends == 0);
        self.send_window.record_latency(now - flight.sent_at, flight.is_latency_sample);
        let mut outcomes = decode_each::<RequestOutcome>(voted);
        let position = flight.result.map_or(Position::default(), |result| result.position);
        let mut again = Vec::new();
        for pending in flight.requests {
            let outcome = outcomes.next();
            let Some(pending) = pending else { continue };
            match outcome {
                Some(RequestOutcome::Replied(
                    mut reply @ Reply { continuation: Some(Continuation::WhenWritten(_)), .. },
                )) => {
                    let keys = std::mem::take(&mut reply.depends_on);
                    out.output(Output::Answer(pending.ticket, Ok(reply), pending.via));
                    match self.fast_reads.is_unchanged_since(&keys, position) {
                        true => self.waiters.add(pending.ticket, keys),
                        false => out.output(Output::Woken(pending.ticket, 0)),
                    }
                }
                Some(RequestOutcome::Replied(mut reply)) => {
                    self.fast_reads.on_ordered_reply(now, &pending, position, &mut reply);
                    out.output(Output::Answer(pending.ticket, Ok(reply), pending.via));
                }
                Some(RequestOutcome::KeyReused) => pending.fail(RequestError::KeyReused, out),
                Some(RequestOutcome::Retry) => again.push(pending),
                None => pending.fail(RequestError::NoQuorum, out),
            }
        }
        if !again.is_empty() {
            for pending in again.into_iter().rev() {
                self.waiting_bytes += pending.request.size_bytes();
                self.waiting.push_front(pending);
            }
            queue::interleave_clients(&mut self.waiting);
        }
    }

    fn sweep(&mut self, now: Time, out: &mut Out) {
        let (me, tick) = (self.context.me, self.context.settings.tick());

        self.waiting.retain(|pending| {
            if now >= pending.expires {
                self.waiting_bytes -= pending.request.size_bytes();
                pending.fail(RequestError::NoQuorum, out);
            }
            now < pending.expires
        });

        self.in_flight.retain(|sequence, flight| {
            for request in &mut flight.requests {
                if let Some(pending) = request.take_if(|pending| now >= pending.expires) {
                    pending.fail(RequestError::NoQuorum, out);
                }
            }
            if flight.requests.iter().all(Option::is_none) {
                self.send_window.on_completed(flight.bundle.size_bytes(), false);
                return false;
            }
            if let Some(result) = flight.result.as_mut().filter(|one| now >= one.fetch_at) {
                fetch(*sequence, result, now + tick, out);
            }
            // Resend to every replica, so that all of them check that the leader orders the bundle.
            if now >= flight.resend_at {
                out.broadcast(PeerMessage::Bundle(flight.bundle.clone()));
                submit(me, me, &flight.bundle, out);
                self.send_window.on_timeout(*sequence, self.next_sequence);
                flight.resends += 1;
                let ticks =
                    if flight.resends == 1 { SECOND_RESEND_TICKS } else { LATER_RESEND_TICKS };
                flight.resend_at = now + ticks * tick;
            }
            true
        });

        let expiries = self.waiting.iter().map(|pending| pending.expires);
        let next = self.in_flight.values().map(InFlightBundle::deadline).chain(expiries).min();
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

fn fetch(sequence: u64, result: &mut VoteResult, again_at: Time, out: &mut Out) {
    if let Some(&holder) = result.holders.first() {
        out.send(holder, PeerMessage::FetchReplies { sequence, digest: result.replies });
        result.holders.rotate_left(1);
    }
    result.fetch_at = again_at;
}

impl Stage for Troxy {
    type Peer = PeerMessage;
    type Input = Input;
    type Output = Output;

    fn handle_peer(&mut self, now: Time, from: NodeId, message: PeerMessage, out: &mut Out) {
        match message {
            PeerMessage::Bundle(bundle) => {
                if self.bundle_tags.verify(bundle.tagged()) {
                    out.output(Output::Replica(ToReplica::Submit(bundle)));
                }
            }
            PeerMessage::Receipt(receipt, mac) => {
                let digest = receipt.digest();
                if self.receipt_macs.verify(from, &digest, &mac) {
                    self.count_receipt(now, from, &receipt, digest, Vec::new(), out);
                }
            }
            PeerMessage::Probe(nonce) => self.fast_reads.on_probe(&self.context, from, nonce, out),
            PeerMessage::ReadIndex(read_index, tag) => {
                self.fast_reads.on_read_index(&self.context, from, &read_index, &tag)
            }
            PeerMessage::FetchReplies { sequence, digest } => {
                let wanted = RepliesQuery { origin: from, sequence, digest };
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
            Input::ReadSerializable(ticket, request) => match self.fast_reads.cached(&request) {
                Some(reply) => out.output(Output::Answer(ticket, Ok(reply), Via::Cache)),
                None => self.read(now, (ticket, request, None), out),
            },
            Input::ReadVariant(ticket, request, variant) => {
                self.read(now, (ticket, request, Some(variant)), out)
            }
            Input::Wake(ticket) => self.waiters.wake(ticket, out),
            Input::Configure(settings) => self.fast_reads.configure(settings),
            Input::ForceStart(forced_start) => {
                self.forced_start = forced_start.clone();
                out.output(Output::Replica(ToReplica::ForceStart(forced_start)));
            }
            Input::TransferLeadership(epoch, view) => {
                out.output(Output::Replica(ToReplica::TransferLeadership(epoch, view)))
            }
            Input::Replica(message) => self.handle_replica(now, message, out),
            Input::Clock(reading) => {
                (self.clock, self.clock_read_at) = (reading, now);
                if !self.waiters.is_stalled() || self.announced_clock == 0 {
                    self.announced_clock = reading;
                }
                self.announce_clock(out);
                self.waiters.count_clock_reading(out);
                out.output(Output::Cache(self.fast_reads.condition()));
            }
        }
    }

    fn end_turn(&mut self, now: Time, out: &mut Out) {
        let missed = self.fast_reads.end_turn(now, &self.context, out);
        self.enqueue(missed);
        if self.sweep_at.is_some_and(|time| now >= time) {
            self.sweep(now, out);
        }
        self.send_bundles(now, out);
        if self.next_reading_after.is_some_and(|order| order <= self.fast_reads.last_voted()) {
            self.announce_clock(out);
        }
        // Not while the readings are frozen, or they would step through the time of an outage.
        if let Some((_, time)) = self.extra_reading.take_if(|(due, _)| now >= *due)
            && (self.clock..time).contains(&self.announced_clock)
            && !self.waiters.is_stalled()
        {
            self.announced_clock = time;
            self.announce_clock(out);
        }
        if self.published.replace(self.status) != Some(self.status) {
            out.output(Output::ReplicaStatus(self.status));
        }
    }

    fn deadline(&self) -> Option<Time> {
        let extra_reading = self.extra_reading.map(|(due, _)| due);
        [self.sweep_at, self.fast_reads.deadline(), extra_reading].into_iter().flatten().min()
    }

    fn retained(&self) -> usize {
        self.waiting.len() + self.in_flight.len() + self.fast_reads.waiting()
    }
}

#[cfg(test)]
mod tests {
    use troika_wire::{Incarnation, Protocol, Settings};

    use super::*;

    fn member() -> Troxy {
        let member_keys =
            MemberKeys::new(Protocol::Hybster, Digest::default(), &[[0; 32]; 3]).unwrap();
        let (me, incarnation) = (NodeId(0), Incarnation([1; 16]));
        let mut context = ReplicaContext::new(me, incarnation, &member_keys, Settings::default());
        context.members = context.members.admitting(me, incarnation, 1, context.members.base());
        let (key, node_key) = (MacKey::new(&[2; 32]), NodeKey::from_seed(&[3; 32]));
        let mut troxy = Troxy::new(&context, &member_keys, &key, node_key);
        troxy.fast_reads.enter(Time::ZERO, &context.members);
        troxy
    }

    #[test]
    fn an_extra_reading_is_sent_once_and_only_when_the_clock_has_reached_it() {
        let (mut troxy, out, at) = (member(), &mut Out::default(), Time::from_millis);
        troxy.handle_input(at(50), Input::Clock(1000), out);
        troxy.waiters.on_written(&WrittenKeys::Keys(Vec::new()), out);
        let sent = [(1201, 449), (1201, 450), (1400, 460), (u64::MAX, 900)].map(|(time, now)| {
            troxy.handle_replica(at(now), FromReplica::RequestClockReadingAt(time), out);
            assert_eq!(troxy.deadline() == Some(at(450)), time <= 1400);
            troxy.end_turn(at(now), out);
            (troxy.next_sequence, troxy.announced_clock)
        });
        assert_eq!(sent, [(1, 1000), (2, 1400), (2, 1400), (2, 1400)]);

        // An outage freezes the readings. Its end must be one step.
        for second in 2..6 {
            troxy.handle_input(at(1000 * second), Input::Clock(1000 * second), out);
        }
        troxy.waiters.on_written(&WrittenKeys::Keys(Vec::new()), out);
        troxy.handle_replica(at(5100), FromReplica::RequestClockReadingAt(2800), out);
        troxy.end_turn(at(5100), out);
        assert_eq!(troxy.announced_clock, 2000);
    }

    #[test]
    fn background_work_advances_no_faster_than_a_quorum() {
        let mut troxy = member();
        let readings_sent = |troxy: &mut Troxy| {
            troxy.end_turn(Time::ZERO, &mut Out::default());
            troxy.next_sequence
        };

        let (out, written) = (&mut Out::default(), WrittenKeys::Keys(Vec::new()));
        let receipt = Receipt {
            epoch: 1,
            order: 1,
            replies: Vec::new(),
            written,
            previous: Digest::default(),
        };
        let executed = FromReplica::Executed { receipt: receipt.clone(), own_replies: Vec::new() };
        troxy.handle_input(Time::ZERO, Input::Clock(1000), out);
        troxy.handle_replica(Time::ZERO, executed, out);
        troxy.handle_replica(Time::ZERO, FromReplica::RequestClockReading(0), out);
        assert_eq!(readings_sent(&mut troxy), 1);

        let mac = troxy.receipt_macs.tag(NodeId(1), &receipt.digest());
        troxy.handle_peer(Time::ZERO, NodeId(1), PeerMessage::Receipt(receipt, mac), out);
        assert_eq!([readings_sent(&mut troxy), readings_sent(&mut troxy)], [2, 2]);
    }
}
