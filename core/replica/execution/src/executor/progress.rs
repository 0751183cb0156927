//! Moving the machine on: by executing batches, by entering an epoch, or by a state transfer.

use bytes::Bytes;
use troika_store::State;
use troika_wire::OrderNumber;
use troika_wire::boundary::{AuthenticatorRequest, FromReplica};
use troika_wire::bundle::Batch;
use troika_wire::epoch::Position;
use troika_wire::log::{CertifiedCheckpoint, Executed, Record};
use troika_wire::ordering::{Checkpoint, ToOrdering};
use troika_wire::stage::Time;

use super::{Committed, Executor};
use crate::Service;
use crate::catch_up::CatchUp;
use crate::machine::Effect;
use crate::messages::{Out, Output, Restart};

impl<S: Service> Executor<S> {
    pub(super) fn add_committed(
        &mut self,
        order: OrderNumber,
        batch: Batch,
        proof: Bytes,
        out: &mut Out,
    ) {
        let position = Position { epoch: self.goal.position().epoch, order };
        if position > self.machine.position() && !self.committed.contains_key(&order) {
            out.output(Output::Notary(AuthenticatorRequest::CheckBundles(position, batch.seals())));
            self.committed.insert(order, Committed { batch, proof, genuine: None });
        }
        // Ordering decides within two windows of its stable checkpoint, so a goal at least that
        // near is on its way, however late.
        if let Some((newest, _)) = self.committed.last_key_value() {
            self.forget_far_below(newest.saturating_sub(2 * self.seat.settings.window));
        }
    }

    /// A state transfer will bridge what is dropped here.
    fn forget_far_below(&mut self, goal: OrderNumber) {
        let oldest = goal.saturating_sub(2 * self.seat.settings.window);
        while let Some(first) = self.committed.first_entry().filter(|first| *first.key() < oldest) {
            first.remove();
        }
        self.snapshots.forget_between(self.resting.0.checkpoint().order, oldest);
    }

    pub(super) fn aim_at(&mut self, now: Time, goal: CertifiedCheckpoint, out: &mut Out) {
        if goal.position().epoch != self.goal.position().epoch {
            self.committed.clear();
        }
        self.forget_far_below(goal.checkpoint().order);
        self.catch_up.take_if(|_| self.snapshots.find(goal.checkpoint()).is_some());
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.note_goal(now, goal.clone(), out);
        }
        self.goal = goal;

        if self.goal.stable.is_none()
            && let Some(state) = self.machine.enter(&self.goal.certificate.start)
        {
            self.durability.log(Record::Epoch(Box::new(self.goal.certificate.clone())), 0, true);
            self.rest_at(self.goal.clone(), state);
        }
    }

    /// Batches that are still on their way may make a transfer needless, so they are executed
    /// while it runs.
    pub(super) fn keep_up(&mut self, now: Time, out: &mut Out) {
        while !self.has_ended {
            self.execute_ready(out);
            let position = self.machine.position();
            let ended = self.catch_up.take_if(|catch_up| catch_up.target().position() <= position);
            if position >= self.goal.position() {
                self.catch_up = None;
                return self.pass_goal(out);
            }
            let catch_up = self.catch_up.get_or_insert_with(|| {
                let too_slow = ended.and_then(|ended| ended.source());
                let held = self.snapshots.find(self.goal.checkpoint()).cloned();
                CatchUp::start(
                    &self.seat,
                    held.unwrap_or_else(|| self.machine.snapshot()),
                    self.goal.clone(),
                    too_slow,
                    now,
                    out,
                )
            });
            catch_up.end_turn(now, out);
            let Some(state) = catch_up.finished() else { return };

            let landmark = catch_up.target().clone();
            tracing::info!(
                from = position.order,
                to = landmark.checkpoint().order,
                "caught up by state transfer"
            );
            self.machine.restore(&landmark, state.clone());
            self.durability.need_save();
            if landmark.position() > self.goal.position() {
                self.aim_at(now, landmark.clone(), out);
            }
            if landmark.position().epoch == self.goal.position().epoch {
                self.committed = self.committed.split_off(&(landmark.checkpoint().order + 1));
            }
            self.rest_at(landmark, state);
        }
    }

    pub(super) fn report_execution(&mut self, out: &mut Out) {
        let position = self.machine.position();
        if std::mem::replace(&mut self.reported, position) != position
            && position.epoch == self.seat.members.epoch()
        {
            let bundles = std::mem::take(&mut self.settled);
            out.output(Output::Ordering(ToOrdering::Executed { order: position.order, bundles }));
        }
    }

    fn pass_goal(&mut self, out: &mut Out) {
        let Checkpoint { order, state: digest } = self.goal.checkpoint();
        let is_new = self.goal.position() > self.resting.0.position();
        match self.snapshots.get(order).filter(|_| is_new).cloned() {
            Some(state) if state.digest() == digest => self.rest_at(self.goal.clone(), state),
            Some(_) => self.restart(Restart::Diverged, out),
            None => {}
        }
    }

    fn rest_at(&mut self, landmark: CertifiedCheckpoint, state: State) {
        let order = landmark.checkpoint().order;
        self.snapshots.add(order, state.clone());
        self.snapshots.trim(order, self.machine.position().order);
        self.snapshots.promised.take_if(|_| self.seat.is_member());
        self.cold_start.forget_through(landmark.position());
        self.resting = (landmark, state);
    }

    fn execute_ready(&mut self, out: &mut Out) {
        while self.machine.position().epoch == self.goal.position().epoch
            && self.machine.ending().is_none()
            && !self.durability.is_congested()
            && !self.has_ended
            && self.machine.outdated().is_none()
            && let Some(next) = self.committed.first_entry()
            && *next.key() == self.machine.position().order + 1
            && next.get().genuine.is_some()
        {
            let Committed { batch, proof, genuine } = next.remove();
            let genuine = genuine.unwrap_or_default();
            let effect = self.machine.execute(&batch, &genuine);
            self.check_store(out);
            self.conclude(
                Executed { position: self.machine.position(), batch, proof, genuine },
                effect,
                out,
            );
        }
    }

    fn conclude(&mut self, executed: Executed, effect: Effect, out: &mut Out) {
        let Effect { receipt, replies, keys_to_save, must_last } = effect;
        let (order, is_member) = (receipt.order, self.seat.is_member());
        if is_member {
            self.settled.extend(executed.batch.seals());
        } else {
            self.cold_start.remember(executed.clone());
        }
        self.durability.log(Record::Batch(executed), keys_to_save, must_last || !is_member);

        let mut own_replies = Vec::new();
        for ((id, digest), bytes) in receipt.replies.iter().zip(replies) {
            match id.origin == self.seat.me {
                true => own_replies.push(bytes),
                false => self.recent_replies.add(*digest, bytes),
            }
        }
        if is_member {
            self.durability.hold(Output::Troxy(FromReplica::Executed { receipt, own_replies }));
        }

        // An epoch's last batch gets no checkpoint, so no replica can skip it and miss the end.
        if let Some(start) = self.machine.ending().cloned() {
            self.snapshots.add(order, self.machine.snapshot());
            self.durability.raise_floor(start.members.epoch());
            if is_member {
                self.durability.hold(Output::Troxy(FromReplica::Sign(Box::new(start))));
            }
        } else if is_member
            && order.is_multiple_of(self.seat.settings.checkpoint_interval)
            && !self.has_ended
        {
            let snapshot = self.machine.snapshot();
            out.output(Output::Ordering(ToOrdering::Checkpoint(Checkpoint {
                order,
                state: snapshot.digest(),
            })));
            self.snapshots.add(order, snapshot);
        }
    }
}
