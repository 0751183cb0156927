//! Reads that are answered from the cache, once f other Troxies have confirmed that it is current.
//!
//! A Troxy's *mark* is the highest position that it has stamped. docs/protocol.md has the rules.

mod cache;
mod history;
mod monitor;
mod probes;
mod variants;

use troika_wire::cache::{CacheCondition, CacheMode, CacheSettings, Miss, Via};
use troika_wire::envelope::{KeyRange, Reply};
use troika_wire::epoch::Position;
use troika_wire::receipt::{Receipt, Written};
use troika_wire::stage::Time;
use troika_wire::{Digest, Epoch, MacKey, Membership, NodeId, OrderNumber, ReplicaContext, Tag};

use self::cache::Cache;
use self::history::History;
use self::monitor::Monitor;
use self::probes::Probes;
use self::variants::Variants;
use crate::flight::Pending;
use crate::keys::{self, Vouchers};
use crate::messages::{Nonce, Out, Output, PeerMessage, ReadIndex};

const PROBE_PATIENCE_TICKS: u32 = 2;

pub struct FastReads {
    mark: Position,
    marks: Vouchers<ReadIndex>,
    cache: Cache,
    history: History,
    monitor: Monitor,
    probes: Probes,
    variants: Variants,
    /// Reads that must be ordered after all.
    missed: Vec<Pending>,
}

impl FastReads {
    pub fn new(cluster_key: &MacKey) -> Self {
        let mut fast_reads = Self {
            mark: Position::default(),
            marks: keys::marks(cluster_key),
            cache: Cache::default(),
            history: History::default(),
            monitor: Monitor::default(),
            probes: Probes::default(),
            variants: Variants::default(),
            missed: Vec::new(),
        };
        fast_reads.configure(CacheSettings::default());
        fast_reads
    }

    pub fn configure(&mut self, settings: CacheSettings) {
        self.monitor.configure(settings);
        self.cache.resize(if settings.mode == CacheMode::Off {
            0
        } else {
            settings.bytes as usize
        });
    }

    pub fn condition(&self) -> CacheCondition {
        self.monitor.condition(self.cache.entries_and_bytes())
    }

    /// Returns the read if it is to be ordered. While the monitor has all reads ordered, the cache
    /// is still kept and asked, which shows when to switch back.
    pub fn read(&mut self, now: Time, mut read: Pending) -> Option<Pending> {
        // The wait for admission is no measure of an ordered read.
        if self.monitor.is_off() || self.history.applied().epoch == 0 {
            return Some(read);
        }
        let key = match &read.variant {
            Some(variant) => self.variants.find(variant, &mut self.cache),
            None => Digest::of("read", &(&read.request.credential, &read.request.operation)),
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

    /// Takes the voted reply to a read that was ordered at `position`.
    pub fn learn(&mut self, now: Time, read: &Pending, position: Position, reply: &mut Reply) {
        let Some(request) = read.cache_key else { return };
        self.monitor.time_ordered(now - read.since);
        let keys = std::mem::take(&mut reply.depends_on);
        if !keys.is_empty() && self.history.has_spared(&keys, position) {
            let learn = |variant| self.variants.learn(variant, &reply.varies_by);
            self.cache.insert(read.variant.as_deref().map_or(request, learn), reply.clone(), keys);
        }
    }

    /// `on_voted` gets what each batch wrote, in order.
    pub fn hear_receipt(
        &mut self,
        seat: &ReplicaContext,
        (node, receipt, digest): (NodeId, &Receipt, Digest),
        mut on_voted: impl FnMut(&Written),
    ) {
        self.history.hear(node, receipt, digest, seat.quorum(), |written| {
            self.cache.invalidate(written);
            on_voted(written);
        });
    }

    pub fn has_spared(&self, keys: &[KeyRange], since: Position) -> bool {
        self.history.has_spared(keys, since)
    }

    pub fn raise_mark(&mut self, position: Position) {
        self.mark = self.mark.max(position);
    }

    /// The next epoch may soon have writes that this Troxy never hears of.
    pub fn end_epoch(&mut self, epoch: Epoch) {
        self.raise_mark(Position { epoch, order: OrderNumber::MAX });
    }

    pub fn enter(&mut self, now: Time, members: &Membership) {
        let base = Position { epoch: members.epoch(), order: members.base().order };
        self.raise_mark(base);
        self.history = History::starting_at(base);
        self.cache.clear(Miss::EpochChange);
        for read in self.probes.take_all() {
            self.give_up(now, read, Miss::EpochChange);
        }
    }

    pub fn answer_probe(&self, seat: &ReplicaContext, from: NodeId, nonce: Nonce, out: &mut Out) {
        let mark = ReadIndex { nonce, incarnation: seat.incarnation, position: self.mark };
        out.send(from, PeerMessage::ReadIndex(mark, self.marks.tag(seat.me, &mark)));
    }

    pub fn hear_mark(&mut self, seat: &ReplicaContext, from: NodeId, mark: &ReadIndex, tag: &Tag) {
        let (asker, number) = mark.nonce;
        // Another incarnation of that node knows nothing of what the member has stamped.
        let is_member = seat.members.includes(from, mark.incarnation);
        if is_member
            && from != seat.me
            && asker == seat.incarnation
            && self.probes.awaits(number)
            && self.marks.is_genuine(from, mark, tag)
        {
            self.probes.hear(number, from, mark.position);
        }
    }

    /// Returns the reads that must be ordered after all.
    pub fn end_turn(&mut self, now: Time, seat: &ReplicaContext, out: &mut Out) -> Vec<Pending> {
        let peers_needed = seat.all_but_faulty() - 1;
        for read in self.probes.take_confirmed(self.history.applied(), peers_needed) {
            match read.cache_key.map_or(Err(Miss::Cold), |key| self.cache.get(&key)) {
                Ok(reply) => {
                    out.output(Output::Answer(read.ticket, Ok(reply.clone()), Via::Cache));
                    self.monitor.count_hit(now - read.since);
                }
                Err(why) => self.give_up(now, read, why),
            }
        }
        for read in self.probes.take_overdue(now) {
            self.give_up(now, read, Miss::ProbeTimedOut);
        }
        let deadline = now + PROBE_PATIENCE_TICKS * seat.settings.tick();
        if let Some(number) = self.probes.begin(self.mark, peers_needed, deadline) {
            out.broadcast(PeerMessage::Probe((seat.incarnation, number)));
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

    fn give_up(&mut self, now: Time, mut read: Pending, why: Miss) {
        self.count_miss(now, &mut read, why);
        self.missed.push(read);
    }

    fn count_miss(&mut self, now: Time, read: &mut Pending, why: Miss) {
        self.monitor.count_miss(now - read.since);
        (read.via, read.since) = (Via::Miss(why), now);
    }
}
