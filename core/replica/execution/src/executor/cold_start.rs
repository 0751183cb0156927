//! Cold start: starts a new epoch when no quorum of the last one is left.
//!
//! An acknowledged write is on f+1 disks, so on at least one correct disk. Each replica signs only
//! the position on its own disk, and a start needs all n signatures, so the start includes that
//! write. To reach a common position, each replica fetches history from the peer that is furthest
//! ahead, and verifies its proofs.

use troika_store::is_of_format_1;
use troika_wire::boundary::{AuthenticatorRequest, FromReplica};
use troika_wire::epoch::{EpochStart, ForcedStart, Position};
use troika_wire::health::StartProposal;
use troika_wire::log::{CertifiedCheckpoint, ExecutedBatch};
use troika_wire::ordering::{Checkpoint, FromOrdering};
use troika_wire::{Epoch, Incarnation, Membership, NodeId, ReplicaContext};

use super::Executor;
use crate::Service;
use crate::heartbeats::HeartbeatStatus;
use crate::messages::{Out, Output, PeerMessage, ProvenHistory, RestartReason};

const HISTORY_BYTES: usize = 1024 * 1024;
const HISTORIES_PER_TICK_MAX: usize = 64;
const FORCED_START_TICKS: u64 = 600;
const RETRY_TICKS: u64 = 3;
/// How far a faulty peer can raise this node's `epoch_min` in one tick.
const EPOCH_STEP_MAX: Epoch = 64;
/// An absent node may have been in epochs that no present node knows of. A forced start jumps to a
/// multiple of this, so that none of those epochs can appear to be later.
const FORCED_EPOCH_STEP: Epoch = 100_000_000_000;

#[derive(Default)]
pub struct ColdStart {
    /// The batches after the last reached checkpoint, for peers that are behind.
    journal: Vec<ExecutedBatch>,
    /// A peer cannot fetch a state that is known by a digest of format 1. So the journal then goes
    /// back further, through these checkpoints before the last reached one.
    earlier: Vec<CertifiedCheckpoint>,
    requested_after: Option<Position>,
    /// The history whose proofs the trusted part is verifying.
    verifying: Option<ProvenHistory>,
    verification_id: u64,
    histories_in_tick: usize,
    promised: Option<EpochStart>,
    promised_in_tick: bool,
    forced_start: ForcedStart,
    /// The tick from which a start needs every node again.
    forced_start_expires: u64,
    /// The epoch that the forced start jumps to.
    forced_epoch: Epoch,
    /// The forced start that awaits an administrator's confirmation.
    pub proposal: Option<StartProposal>,
}

impl ColdStart {
    pub fn record(&mut self, executed: ExecutedBatch) {
        self.journal.push(executed);
    }

    pub fn on_reached(&mut self, previous: &CertifiedCheckpoint, reached: &CertifiedCheckpoint) {
        if is_of_format_1(reached.checkpoint().state) {
            return self.earlier.push(previous.clone());
        }
        self.earlier.clear();
        self.journal.retain(|executed| executed.position > reached.position());
    }

    pub fn end(&mut self) {
        (self.journal, self.verifying, self.proposal) = (Vec::new(), None, None);
    }
}

impl<S: Service> Executor<S> {
    /// The remaining nodes must stop, as they would if the absent nodes had restarted.
    pub(super) fn force_start(&mut self, forced_start: ForcedStart, out: &mut Out) {
        if self.context.is_member() && forced_start.state_hash.is_none() {
            self.restart(RestartReason::ColdStart, out);
        }
        if self.cold_start.forced_start != forced_start {
            let highest = self.durability.epoch_min().max(self.latest_certificate.epoch());
            self.cold_start.forced_epoch =
                (highest / FORCED_EPOCH_STEP + 1).saturating_mul(FORCED_EPOCH_STEP);
        }
        self.cold_start.forced_start = forced_start;
        self.cold_start.forced_start_expires = self.heartbeats.ticks() + FORCED_START_TICKS;
    }

    pub(super) fn genesis_position(&self) -> Position {
        let genesis = self.member_keys.genesis().members();
        Position { epoch: genesis.epoch(), order: genesis.base().order }
    }

    /// The position that this node would start from, if all that it executed is on disk. A term's
    /// genesis is already on a quorum's disks, so a node that is behind it offers the genesis, and
    /// the cluster need not wait for that node's state transfer.
    pub(super) fn start_offer(&mut self) -> Option<(Position, Checkpoint)> {
        let (position, genesis) = (self.machine.position(), self.genesis_position());
        let genesis_base = self.member_keys.genesis().members().base();
        if position <= genesis && genesis.epoch > 0 && !is_of_format_1(genesis_base.state) {
            return Some((genesis, genesis_base));
        }
        let base = Checkpoint { order: position.order, state: self.machine.snapshot().digest() };
        (self.durability.position() == position).then_some((position, base))
    }

    fn is_excluded(&self, node: NodeId) -> bool {
        self.cold_start.forced_start.absent.contains(&node)
            && self.heartbeats.ticks() < self.cold_start.forced_start_expires
    }

    fn participants(&self) -> impl Iterator<Item = (NodeId, Incarnation, &HeartbeatStatus)> {
        self.heartbeats.present().filter(|(node, ..)| !self.is_excluded(*node))
    }

    pub(super) fn drive_cold_start(&mut self, ticked: bool, out: &mut Out) {
        if ticked {
            (self.cold_start.histories_in_tick, self.cold_start.promised_in_tick) = (0, false);
        }
        self.cold_start.proposal = None;
        let stopped = self.participants().filter(|(.., status)| !status.is_member);
        if stopped.count() < self.context.others().filter(|node| !self.is_excluded(*node)).count() {
            return;
        }
        let position = self.machine.position().max(self.genesis_position());
        let furthest = self.participants().max_by_key(|(.., status)| status.position);
        match furthest.filter(|(.., status)| status.position > position).map(|(node, ..)| node) {
            Some(source) => {
                let is_overdue = ticked && self.heartbeats.ticks().is_multiple_of(RETRY_TICKS);
                let has_advanced =
                    self.committed.is_empty() && self.cold_start.requested_after != Some(position);
                if is_overdue || has_advanced {
                    self.cold_start.requested_after = Some(position);
                    out.send(source, PeerMessage::FetchHistory(position));
                }
            }
            None => self.promise_start(),
        }
    }

    /// Signs a start once all nodes are at this position and the new `epoch_min` is on disk.
    fn promise_start(&mut self) {
        let Some((position, base)) = self.start_offer() else { return };
        let all_are_here = self
            .participants()
            .all(|(.., theirs)| (theirs.position, theirs.state) == (position, Some(base.state)));
        // If every node has quarantined its files, starting would present an empty state as the
        // cluster's data.
        let all_are_damaged = self.alarm_kind.is_some()
            && self.participants().all(|(.., theirs)| theirs.alarm_kind.is_some());
        if !all_are_here || all_are_damaged {
            return;
        }

        let mut incarnations = vec![Incarnation::ABSENT; self.context.members.size()];
        self.participants().for_each(|(node, one, _)| incarnations[node.index()] = one);
        incarnations[self.context.me.index()] = self.context.incarnation;
        let included: Vec<_> =
            self.context.members.nodes().filter(|node| !self.is_excluded(*node)).collect();
        // A term that has ended is not restarted: the start hands over to its successor.
        let successor = self.successor().cloned().map(Box::new);
        let start_in = |epoch: Epoch| {
            let first_leader = *included
                .get(epoch.saturating_sub(1).checked_rem(included.len() as u64)? as usize)?;
            let members = Membership::new(epoch, incarnations.clone(), base, first_leader).ok()?;
            Some(EpochStart { members, follows: None, successor: successor.clone() })
        };
        // A node accepts the epoch equal to its `epoch_min` only if it promised this same start.
        let lowest_for = |epoch_min: Epoch, promised: Option<&EpochStart>| {
            let is_promised = promised.is_some() && promised == start_in(epoch_min).as_ref();
            epoch_min.saturating_add(u64::from(!is_promised))
        };
        let epoch_min = self.durability.epoch_min();
        let own = lowest_for(epoch_min, self.cold_start.promised.as_ref())
            .max(self.latest_certificate.epoch() + 1);
        let theirs = self.participants().map(|(.., status)| match &status.signed {
            Some((start, _)) if start.members.epoch() >= status.epoch_min => {
                lowest_for(status.epoch_min, Some(start))
            }
            // The peer's signature for its `epoch_min` is still in transit, and may be for this
            // start.
            _ => status.epoch_min,
        });
        // No node enters a handover epoch, so a handover needs no jump.
        let (lowest, step) = match included.len() < incarnations.len() && successor.is_none() {
            true => (self.cold_start.forced_epoch, FORCED_EPOCH_STEP),
            false => (0, EPOCH_STEP_MAX),
        };
        let epoch = theirs
            .fold(own, Epoch::max)
            .min(epoch_min.max(self.latest_certificate.epoch()).saturating_add(step))
            .max(lowest);
        let is_due = epoch > epoch_min && !self.cold_start.promised_in_tick;
        let Some(start) = start_in(epoch) else { return };
        if !self.cold_start.forced_start.allows(&start) {
            let state_hash = start.state_hash();
            self.cold_start.proposal = Some(StartProposal { state_hash, order: base.order });
        } else if is_due {
            self.snapshots.promised = Some(self.machine.snapshot());
            self.cold_start.promised_in_tick = true;
            self.cold_start.promised = Some(start.clone());
            self.durability.raise_epoch_min(epoch);
            self.durability.hold(Output::Troxy(FromReplica::Sign(Box::new(start))));
        }
    }

    pub(super) fn send_history(&mut self, peer: NodeId, after: Position, out: &mut Out) {
        if self.context.is_member() || self.cold_start.histories_in_tick >= HISTORIES_PER_TICK_MAX {
            return;
        }
        self.cold_start.histories_in_tick += 1;
        let (journal, mut bytes) = (&self.cold_start.journal, 0);
        let mut known = self.cold_start.earlier.iter().chain([&self.reached.0]);
        let certified = known
            .rfind(|it| it.checkpoint().order <= after.order)
            .unwrap_or(&self.reached.0)
            .clone();
        let later = &journal[journal.partition_point(|executed| executed.position <= after)..];
        let fitting =
            later.iter().take(self.context.settings.window as usize).take_while(|executed| {
                let has_room =
                    bytes < HISTORY_BYTES && executed.position.epoch == certified.position().epoch;
                bytes += executed.batch.size_bytes();
                has_room
            });
        let batches =
            fitting.map(|one| (one.position.order, one.batch.clone(), one.proof.clone())).collect();
        let history = ProvenHistory { certified, batches };
        out.send(peer, PeerMessage::History(Box::new(history)));
    }

    pub(super) fn handle_history(&mut self, history: ProvenHistory, out: &mut Out) {
        let ProvenHistory { certified, batches } = &history;
        self.handle_certificate(certified.certificate.clone(), out);
        let is_wanted = !self.context.is_member()
            && self.cold_start.requested_after.is_some()
            && self.cold_start.verifying.is_none();
        if !is_wanted
            || batches.len() as u64 > self.context.settings.window
            || certified.certificate.start.successor.is_some()
            || !self.member_keys.verify(&certified.certificate)
        {
            return;
        }
        let members = certified.certificate.members().clone();
        let context = ReplicaContext { members, ..self.context.clone() };
        let stable = certified.stable.clone().map(|(at, proof)| FromOrdering::Stable(at, proof));
        let committed = batches
            .iter()
            .cloned()
            .map(|(order, batch, proof)| FromOrdering::Committed(order, batch, proof));
        let check = |claim| (self.check_proof)(&context, &claim);
        let certificates: Option<Vec<_>> = stable.into_iter().chain(committed).map(check).collect();
        if let Some(certificates) = certificates {
            self.cold_start.verification_id += 1;
            let id = self.cold_start.verification_id;
            let request = AuthenticatorRequest::Verify(id, context.members, certificates.concat());
            out.output(Output::Authenticator(request));
            self.cold_start.verifying = Some(history);
        }
    }

    pub(super) fn on_verified(&mut self, id: u64, is_valid: bool, out: &mut Out) {
        let is_accepted = is_valid && id == self.cold_start.verification_id;
        let history = self.cold_start.verifying.take().filter(|_| is_accepted);
        let Some(ProvenHistory { certified, batches }) = history else { return };
        let (position, epoch) = (self.machine.position(), certified.position().epoch);
        if epoch < position.epoch {
            return;
        }
        // An earlier history may have named a checkpoint that no peer serves, so the target can
        // also move back.
        let target =
            if certified.position() > position { certified } else { self.reached.0.clone() };
        let first =
            target.checkpoint().order.max(if epoch == position.epoch { position.order } else { 0 });
        if target != self.target {
            self.set_target(target);
        }
        let window = first..=first + self.context.settings.window;
        for (order, batch, proof) in
            batches.into_iter().filter(|(order, ..)| *order > first && window.contains(order))
        {
            self.add_committed(order, batch, proof, out);
        }
    }
}
