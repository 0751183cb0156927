//! Fetching the state at a stable checkpoint whose batches this replica never saw.
//!
//! Under load the peers keep a checkpoint only briefly, unless it is asked for. So the first
//! question goes to all of them as soon as the checkpoint is known, and the first to answer
//! becomes the source.

use troika_store::{Piece, Place, State, Transfer};
use troika_wire::log::CertifiedCheckpoint;
use troika_wire::ordering::Checkpoint;
use troika_wire::stage::Time;
use troika_wire::{NodeId, ReplicaContext};

use crate::messages::{Out, PeerMessage};
use crate::snapshots::{PIECES_BYTES, PLACES_PER_FETCH_MAX};

const PATIENCE_TICKS: u32 = 3;

pub struct CatchUp {
    seat: ReplicaContext,
    transfer: Transfer,
    target: CertifiedCheckpoint,
    /// Becomes the target when nobody delivers. Until then the one under way is finished.
    newest: CertifiedCheckpoint,
    source: Option<NodeId>,
    /// The source of the last transfer, if that was too slow to end at the stable checkpoint.
    passed_over: Option<NodeId>,
    asked: usize,
    failures_in_a_row: usize,
    deadline: Time,
}

impl CatchUp {
    pub fn start(
        seat: &ReplicaContext,
        from: State,
        target: CertifiedCheckpoint,
        passed_over: Option<NodeId>,
        now: Time,
        out: &mut Out,
    ) -> Self {
        let mut catch_up = Self {
            seat: seat.clone(),
            transfer: Transfer::new(from, target.checkpoint().state),
            newest: target.clone(),
            target,
            source: None,
            passed_over,
            asked: 0,
            failures_in_a_row: 0,
            deadline: now,
        };
        catch_up.ask(now, out);
        catch_up
    }

    pub fn note_goal(&mut self, now: Time, goal: CertifiedCheckpoint, out: &mut Out) {
        self.newest = goal;
        if self.source.is_none() {
            self.start_over(now, out);
        }
    }

    pub fn accept(
        &mut self,
        now: Time,
        from: NodeId,
        checkpoint: Checkpoint,
        pieces: Vec<(Place, Piece)>,
        out: &mut Out,
    ) {
        // Even genuine pieces from anyone else would make the source's answer look short.
        let is_asked = self.source.map_or(self.passed_over != Some(from), |source| source == from);
        if checkpoint != self.target.checkpoint() || !is_asked {
            return;
        }
        let (offered, mut count, mut bytes) = (pieces.len(), 0, 0);
        for (place, piece) in pieces {
            let size = piece.size_bytes();
            if self.transfer.accept(&place, piece) {
                count += 1;
                bytes += size;
            }
        }
        if count >= self.asked || bytes >= PIECES_BYTES {
            self.source = Some(from);
            self.failures_in_a_row = 0;
            self.ask(now, out);
        } else if self.source.is_some() && (offered == 0 || count > 0) {
            // It lacks the checkpoint, or trickles. An answer of no use at all may be an old one.
            self.try_another(now, out);
        }
    }

    pub fn end_turn(&mut self, now: Time, out: &mut Out) {
        if now >= self.deadline {
            self.try_another(now, out);
        }
    }

    pub fn deadline(&self) -> Time {
        self.deadline
    }

    pub fn target(&self) -> &CertifiedCheckpoint {
        &self.target
    }

    pub fn source(&self) -> Option<NodeId> {
        self.source
    }

    pub fn finished(&self) -> Option<State> {
        self.transfer.finished()
    }

    fn try_another(&mut self, now: Time, out: &mut Out) {
        self.failures_in_a_row += 1;
        self.passed_over = None;
        match self.source.filter(|_| self.failures_in_a_row < self.seat.members.size() - 1) {
            Some(failed) => {
                self.source = Some(self.seat.other_after(failed));
                self.ask(now, out);
            }
            None => self.start_over(now, out),
        }
    }

    fn start_over(&mut self, now: Time, out: &mut Out) {
        self.source = None;
        if std::mem::replace(&mut self.target, self.newest.clone()) != self.newest {
            self.transfer.aim_at(self.target.checkpoint().state);
        }
        self.ask(now, out);
    }

    fn ask(&mut self, now: Time, out: &mut Out) {
        let places: Vec<Place> =
            self.transfer.wanted().take(PLACES_PER_FETCH_MAX).cloned().collect();
        self.asked = places.len();
        self.deadline = now + PATIENCE_TICKS * self.seat.settings.tick();
        let fetch = PeerMessage::Fetch(self.target.checkpoint(), places);
        match self.source {
            _ if self.asked == 0 => {}
            Some(source) => out.send(source, fetch),
            None => out.broadcast(fetch),
        }
    }
}

#[cfg(test)]
mod tests {
    use troika_store::Table;
    use troika_wire::epoch::MemberKeys;
    use troika_wire::{Digest, Incarnation, Protocol, Settings};

    use super::*;

    #[test]
    fn a_faulty_peer_cannot_get_the_correct_source_blamed() {
        let (faulty, correct) = (NodeId(1), NodeId(2));
        let roster = MemberKeys::new(Protocol::Hybster, Digest::default(), &[[0; 32]; 3]).unwrap();
        let genesis = roster.genesis().clone();
        let seat =
            ReplicaContext::new(NodeId(0), Incarnation([1; 16]), &roster, Settings::default());
        let mut state = State::in_memory().unwrap();
        (0..=255).for_each(|key| state.put(Table(0), &[key], "value".into()));
        let target = Checkpoint { order: 64, state: state.digest() };

        let (now, mut out) = (Time::ZERO, Out::default());
        let mut catch_up = CatchUp::start(
            &seat,
            State::in_memory().unwrap(),
            CertifiedCheckpoint { certificate: genesis, stable: Some((target, "".into())) },
            None,
            now,
            &mut out,
        );
        for _ in 0..20 {
            let Some((to, PeerMessage::Fetch(order, places))) = out.sends.pop() else { break };
            let pieces: Vec<_> =
                places.into_iter().map(|at| (at.clone(), state.piece(&at).unwrap())).collect();
            // It is always first, and never gives more than one piece.
            catch_up.accept(now, faulty, order, pieces[..1].to_vec(), &mut out);
            if to.includes(correct) {
                catch_up.accept(now, correct, order, pieces, &mut out);
            }
        }
        assert_eq!(catch_up.finished().map(|copy| copy.digest()), Some(target.state));
    }
}
