//! Fast reads: answers from the cache, once f other Troxies have confirmed that it is current.
//!
//! A Troxy's *read index* is the highest position for which it has authenticated a receipt.
//! docs/internals/protocol.md has the rules.

mod cache;
mod history;
mod monitor;
mod probes;
mod variants;

use troika_wire::cache::{CacheCondition, CacheMode, CacheSettings, Miss, Via};
use troika_wire::envelope::{KeyRange, Reply, Request};
use troika_wire::epoch::Position;
use troika_wire::receipt::{Receipt, WrittenKeys};
use troika_wire::stage::Time;
use troika_wire::{Digest, Epoch, MacKey, Membership, NodeId, OrderNumber, ReplicaContext, Tag};

use self::cache::ReplyCache;
use self::history::WriteHistory;
use self::monitor::MissRateMonitor;
use self::probes::Probes;
use self::variants::Variants;
use crate::in_flight::PendingRequest;
use crate::keys::{self, NodeMacs};
use crate::messages::{Nonce, Out, Output, PeerMessage, ReadIndex};

const PROBE_TIMEOUT_TICKS: u32 = 2;

pub struct FastReads {
    read_index: Position,
    read_index_macs: NodeMacs<ReadIndex>,
    cache: ReplyCache,
    history: WriteHistory,
    monitor: MissRateMonitor,
    probes: Probes,
    variants: Variants,
    /// Reads that have fallen back to ordering.
    missed: Vec<PendingRequest>,
}

impl FastReads {
    pub fn new(cluster_key: &MacKey) -> Self {
        let mut fast_reads = Self {
            read_index: Position::default(),
            read_index_macs: keys::read_index_macs(cluster_key),
            cache: ReplyCache::default(),
            history: WriteHistory::default(),
            monitor: MissRateMonitor::default(),
            probes: Probes::default(),
            variants: Variants::default(),
            missed: Vec::new(),
        };
        fast_reads.configure(CacheSettings::default());
        fast_reads
    }

    pub fn configure(&mut self, settings: CacheSettings) {
        self.monitor.configure(settings);
        let bytes = if settings.mode == CacheMode::Off { 0 } else { settings.bytes };
        self.cache.resize(bytes as usize);
    }

    pub fn condition(&self) -> CacheCondition {
        self.monitor.condition(self.cache.entries_and_bytes())
    }

    /// Returns the read if it must be ordered. While the monitor forces all reads to be ordered,
    /// the cache is still maintained and looked up, to measure when to switch back.
    pub fn read(&mut self, now: Time, mut read: PendingRequest) -> Option<PendingRequest> {
        // Before admission, a read's latency would distort the monitor's statistics.
        if self.monitor.is_off() || self.history.applied().epoch == 0 {
            return Some(read);
        }
        let key = match &read.variant {
            Some(variant) => self.variants.find(variant, &mut self.cache),
            None => cache_key(&read.request),
        };
        read.cache_key = Some(key);
        match self.cache.get(&key).err() {
            miss if !self.monitor.is_serving() => self.monitor.count(miss.is_some()),
            Some(why) => self.count_miss(now, &mut read, why),
            None => {
                self.probes.wait(read);
                return None;
            }
        }
        Some(read)
    }

    /// A voted reply that no write has changed, as far as this Troxy knows.
    pub fn cached(&mut self, request: &Request) -> Option<Reply> {
        self.cache.get(&cache_key(request)).ok().cloned()
    }

    /// Caches the voted reply to a read that was ordered at `position`, if it is still current.
    pub fn on_ordered_reply(
        &mut self,
        now: Time,
        read: &PendingRequest,
        position: Position,
        reply: &mut Reply,
    ) {
        let Some(request) = read.cache_key else { return };
        self.monitor.time_ordered(now - read.since);
        let keys = std::mem::take(&mut reply.depends_on);
        if !keys.is_empty() && self.history.is_unchanged_since(&keys, position) {
            let learn = |variant| self.variants.record(variant, &reply.varies_by);
            self.cache.insert(read.variant.as_deref().map_or(request, learn), reply.clone(), keys);
        }
    }

    /// `on_voted` gets what each batch wrote, in order.
    pub fn on_receipt(
        &mut self,
        context: &ReplicaContext,
        (node, receipt, digest): (NodeId, &Receipt, Digest),
        mut on_voted: impl FnMut(&WrittenKeys),
    ) {
        self.history.on_receipt(node, receipt, digest, context.quorum(), |written| {
            self.cache.invalidate(written);
            on_voted(written);
        });
    }

    /// The last batch of this epoch for which a quorum's receipts agree.
    pub fn last_voted(&self) -> OrderNumber {
        self.history.applied().order
    }

    pub fn is_unchanged_since(&self, keys: &[KeyRange], since: Position) -> bool {
        self.history.is_unchanged_since(keys, since)
    }

    pub fn advance_read_index(&mut self, position: Position) {
        self.read_index = self.read_index.max(position);
    }

    /// Stops confirming fast reads in this epoch: the next may have writes that this Troxy never
    /// sees.
    pub fn end_epoch(&mut self, epoch: Epoch) {
        self.advance_read_index(Position { epoch, order: OrderNumber::MAX });
    }

    pub fn enter(&mut self, now: Time, members: &Membership) {
        let base = Position { epoch: members.epoch(), order: members.base().order };
        self.advance_read_index(base);
        self.history = WriteHistory::starting_at(base);
        self.cache.clear(Miss::EpochChange);
        for read in self.probes.take_all() {
            self.fall_back_to_ordering(now, read, Miss::EpochChange);
        }
    }

    pub fn on_probe(&self, context: &ReplicaContext, from: NodeId, nonce: Nonce, out: &mut Out) {
        let read_index =
            ReadIndex { nonce, incarnation: context.incarnation, position: self.read_index };
        let tag = self.read_index_macs.tag(context.me, &read_index);
        out.send(from, PeerMessage::ReadIndex(read_index, tag));
    }

    pub fn on_read_index(
        &mut self,
        context: &ReplicaContext,
        from: NodeId,
        read_index: &ReadIndex,
        tag: &Tag,
    ) {
        let (asker, number) = read_index.nonce;
        // Another incarnation of that node does not know which receipts the member has
        // authenticated.
        let is_member = context.members.includes(from, read_index.incarnation);
        if is_member
            && from != context.me
            && asker == context.incarnation
            && self.probes.awaits(number)
            && self.read_index_macs.verify(from, read_index, tag)
        {
            self.probes.on_read_index(number, from, read_index.position);
        }
    }

    /// Returns the reads that have fallen back to ordering.
    pub fn end_turn(
        &mut self,
        now: Time,
        context: &ReplicaContext,
        out: &mut Out,
    ) -> Vec<PendingRequest> {
        let peers_needed = context.all_but_faulty() - 1;
        for read in self.probes.take_confirmed(self.history.applied(), peers_needed) {
            match read.cache_key.map_or(Err(Miss::Cold), |key| self.cache.get(&key)) {
                Ok(reply) => {
                    out.output(Output::Answer(read.ticket, Ok(reply.clone()), Via::Cache));
                    self.monitor.count_hit(now - read.since);
                }
                Err(why) => self.fall_back_to_ordering(now, read, why),
            }
        }
        for read in self.probes.take_overdue(now) {
            self.fall_back_to_ordering(now, read, Miss::ProbeTimedOut);
        }
        let deadline = now + PROBE_TIMEOUT_TICKS * context.settings.tick();
        if let Some(number) = self.probes.begin(self.read_index, peers_needed, deadline) {
            out.broadcast(PeerMessage::Probe((context.incarnation, number)));
        }
        self.monitor.end_turn(now);
        std::mem::take(&mut self.missed)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.probes.deadline()
    }

    pub fn waiting(&self) -> usize {
        self.probes.waiting() + self.missed.len()
    }

    fn fall_back_to_ordering(&mut self, now: Time, mut read: PendingRequest, why: Miss) {
        self.count_miss(now, &mut read, why);
        self.missed.push(read);
    }

    fn count_miss(&mut self, now: Time, read: &mut PendingRequest, why: Miss) {
        self.monitor.count_miss(now - read.since);
        (read.via, read.since) = (Via::Miss(why), now);
    }
}

fn cache_key(request: &Request) -> Digest {
    Digest::of("read", &(&request.credential, &request.operation))
}
