//! Fetches the state of a stable checkpoint whose batches this replica never received.
//!
//! Under load, peers keep a checkpoint only briefly unless it is being fetched. So the first
//! request is broadcast as soon as the checkpoint is known, and the first peer to respond becomes
//! the source.

use troika_store::{NodePath, State, StateChunk, StateTransfer};
use troika_wire::log::CertifiedCheckpoint;
use troika_wire::ordering::Checkpoint;
use troika_wire::stage::Time;
use troika_wire::{NodeId, ReplicaContext};

use crate::messages::{Out, PeerMessage};
use crate::snapshots::{FETCH_RESPONSE_BYTES, PATHS_PER_FETCH_MAX};

const TIMEOUT_TICKS: u32 = 3;

pub struct CatchUp {
    context: ReplicaContext,
    transfer: StateTransfer,
    target: CertifiedCheckpoint,
    /// Becomes the target if no peer delivers the current one.
    newest: CertifiedCheckpoint,
    source: Option<NodeId>,
    /// The previous transfer's source, if it was too slow to reach the stable checkpoint.
    slow_source: Option<NodeId>,
    requested: usize,
    failures_in_a_row: usize,
    deadline: Time,
}

impl CatchUp {
    pub fn start(
        context: &ReplicaContext,
        from: State,
        target: CertifiedCheckpoint,
        slow_source: Option<NodeId>,
        now: Time,
        out: &mut Out,
    ) -> Self {
        let mut catch_up = Self {
            context: context.clone(),
            transfer: StateTransfer::new(from, target.checkpoint().state),
            newest: target.clone(),
            target,
            source: None,
            slow_source,
            requested: 0,
            failures_in_a_row: 0,
            deadline: now,
        };
        catch_up.send_fetch(now, out);
        catch_up
    }

    pub fn set_newest(&mut self, now: Time, newest: CertifiedCheckpoint, out: &mut Out) {
        self.newest = newest;
        if self.source.is_none() {
            self.restart(now, out);
        }
    }

    pub fn handle_chunks(
        &mut self,
        now: Time,
        from: NodeId,
        checkpoint: Checkpoint,
        chunks: Vec<(NodePath, StateChunk)>,
        out: &mut Out,
    ) {
        // Even valid chunks from another peer would make the source's response look incomplete.
        let is_expected =
            self.source.map_or(self.slow_source != Some(from), |source| source == from);
        if checkpoint != self.target.checkpoint() || !is_expected {
            return;
        }
        let (offered, mut count, mut bytes) = (chunks.len(), 0, 0);
        for (path, chunk) in chunks {
            let size = chunk.size_bytes();
            if self.transfer.accept(&path, chunk) {
                count += 1;
                bytes += size;
            }
        }
        if count >= self.requested || bytes >= FETCH_RESPONSE_BYTES {
            self.source = Some(from);
            self.failures_in_a_row = 0;
            self.send_fetch(now, out);
        } else if self.source.is_some() && (offered == 0 || count > 0) {
            // The source lacks the checkpoint or sends too little. A response with no useful chunk
            // may just be stale.
            self.try_next_source(now, out);
        }
    }

    pub fn end_turn(&mut self, now: Time, out: &mut Out) {
        if now >= self.deadline {
            self.try_next_source(now, out);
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

    fn try_next_source(&mut self, now: Time, out: &mut Out) {
        self.failures_in_a_row += 1;
        self.slow_source = None;
        match self.source.filter(|_| self.failures_in_a_row < self.context.members.size() - 1) {
            Some(failed) => {
                self.source = Some(self.context.other_after(failed));
                self.send_fetch(now, out);
            }
            None => self.restart(now, out),
        }
    }

    fn restart(&mut self, now: Time, out: &mut Out) {
        self.source = None;
        if std::mem::replace(&mut self.target, self.newest.clone()) != self.newest {
            self.transfer.set_target(self.target.checkpoint().state);
        }
        self.send_fetch(now, out);
    }

    fn send_fetch(&mut self, now: Time, out: &mut Out) {
        let paths: Vec<NodePath> =
            self.transfer.wanted().take(PATHS_PER_FETCH_MAX).cloned().collect();
        self.requested = paths.len();
        self.deadline = now + TIMEOUT_TICKS * self.context.settings.tick();
        let fetch = PeerMessage::Fetch(self.target.checkpoint(), paths);
        match self.source {
            _ if self.requested == 0 => {}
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
    fn a_faulty_peer_cannot_make_a_correct_source_be_dropped() {
        let (faulty, correct) = (NodeId(1), NodeId(2));
        let member_keys =
            MemberKeys::new(Protocol::Hybster, Digest::default(), &[[0; 32]; 3]).unwrap();
        let genesis = member_keys.genesis().clone();
        let context =
            ReplicaContext::new(NodeId(0), Incarnation([1; 16]), &member_keys, Settings::default());
        let mut state = State::in_memory().unwrap();
        (0..=255).for_each(|key| state.put(Table(0), &[key], "value".into()));
        let target = Checkpoint { order: 64, state: state.digest() };

        let (now, mut out) = (Time::ZERO, Out::default());
        let mut catch_up = CatchUp::start(
            &context,
            State::in_memory().unwrap(),
            CertifiedCheckpoint { certificate: genesis, stable: Some((target, "".into())) },
            None,
            now,
            &mut out,
        );
        for _ in 0..20 {
            let Some((to, PeerMessage::Fetch(order, paths))) = out.sends.pop() else { break };
            let chunks: Vec<_> =
                paths.into_iter().map(|at| (at.clone(), state.chunk(&at).unwrap())).collect();
            // The faulty peer always responds first, with only one chunk.
            catch_up.handle_chunks(now, faulty, order, chunks[..1].to_vec(), &mut out);
            if to.includes(correct) {
                catch_up.handle_chunks(now, correct, order, chunks, &mut out);
            }
        }
        assert_eq!(catch_up.finished().map(|copy| copy.digest()), Some(target.state));
    }
}
