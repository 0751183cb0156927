//! Advances the state machine by executing batches, entering an epoch, or transferring state.

use bytes::Bytes;
use troika_store::{Snapshot, is_of_format_1};
use troika_wire::OrderNumber;
use troika_wire::boundary::{AuthenticatorRequest, FromReplica};
use troika_wire::bundle::Batch;
use troika_wire::epoch::Position;
use troika_wire::log::{CertifiedCheckpoint, ExecutedBatch, LogRecord};
use troika_wire::ordering::{Checkpoint, ToOrdering};
use troika_wire::stage::Time;

use super::{Committed, Executor};
use crate::Service;
use crate::catch_up::CatchUp;
use crate::machine::BatchResult;
use crate::messages::{Out, Output, RestartReason};

impl<S: Service> Executor<S> {
    pub(super) fn add_committed(
        &mut self,
        order: OrderNumber,
        batch: Batch,
        proof: Bytes,
        out: &mut Out,
    ) {
        let position = Position { epoch: self.target.position().epoch, order };
        if position > self.machine.position() && !self.committed.contains_key(&order) {
            let request = AuthenticatorRequest::CheckBundles(position, batch.headers());
            out.output(Output::Authenticator(request));
            self.committed.insert(order, Committed { batch, proof, verdicts: None });
        }
        // Ordering commits within two windows of its stable checkpoint, so a target at least that
        // close will arrive eventually.
        if let Some((newest, _)) = self.committed.last_key_value() {
            self.prune_far_below(newest.saturating_sub(2 * self.context.settings.window));
        }
    }

    /// A state transfer will cover the batches that are dropped here.
    fn prune_far_below(&mut self, target: OrderNumber) {
        let oldest = target.saturating_sub(2 * self.context.settings.window);
        while let Some(first) = self.committed.first_entry().filter(|first| *first.key() < oldest) {
            first.remove();
        }
        self.snapshots.remove_between(self.reached.0.checkpoint().order, oldest);
    }

    pub(super) fn set_target(&mut self, target: CertifiedCheckpoint) {
        if target.position().epoch != self.target.position().epoch {
            self.committed.clear();
        }
        self.prune_far_below(target.checkpoint().order);
        self.catch_up.take_if(|_| self.snapshots.find(target.checkpoint()).is_some());
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.set_newest(target.clone());
        }
        self.target = target;

        if self.target.stable.is_none()
            && let Some(state) = self.machine.enter(&self.target.certificate.start)
        {
            let record = LogRecord::Epoch(Box::new(self.target.certificate.clone()));
            self.durability.log(record, true);
            self.set_reached(self.target.clone(), state);
        }
    }

    /// Late batches may make a state transfer unnecessary, so execution continues while it runs.
    pub(super) fn advance(&mut self, now: Time, out: &mut Out) {
        while !self.is_stopped {
            self.execute_ready(out);
            let position = self.machine.position();
            self.catch_up.take_if(|catch_up| catch_up.target().position() <= position);
            if position >= self.target.position() {
                self.catch_up = None;
                return self.verify_target(out);
            }
            let has_next_batch = position.epoch == self.target.position().epoch
                && self.machine.next_epoch().is_none()
                && self.committed.contains_key(&(position.order + 1));
            if has_next_batch && self.catch_up.is_none() {
                return;
            }
            let catch_up = self.catch_up.get_or_insert_with(|| {
                let from = self.snapshots.find(self.target.checkpoint()).unwrap_or(&self.reached.1);
                CatchUp::start(&self.context, from.clone(), self.target.clone(), now)
            });
            catch_up.end_turn(now, out);
            let Some(state) = catch_up.finished() else { return };

            let certified = catch_up.target().clone();
            let order = certified.checkpoint().order;
            tracing::info!(from = position.order, to = order, "caught up by state transfer");
            self.machine.restore(&certified, state.clone());
            self.durability.require_save();
            if certified.position() > self.target.position() {
                self.set_target(certified.clone());
            }
            if certified.position().epoch == self.target.position().epoch {
                self.committed = self.committed.split_off(&(order + 1));
            }
            self.set_reached(certified, state);
        }
    }

    pub(super) fn report_execution(&mut self, out: &mut Out) {
        let position = self.machine.position();
        if std::mem::replace(&mut self.reported, position) != position
            && position.epoch == self.context.members.epoch()
        {
            let bundles = std::mem::take(&mut self.executed_bundles);
            out.output(Output::Ordering(ToOrdering::Executed { order: position.order, bundles }));
        }
    }

    fn verify_target(&mut self, out: &mut Out) {
        let Checkpoint { order, state: digest } = self.target.checkpoint();
        let is_new = self.target.position() > self.reached.0.position() && !is_of_format_1(digest);
        match self.snapshots.get(order).filter(|_| is_new).cloned() {
            Some(state) if state.digest() == digest => self.set_reached(self.target.clone(), state),
            Some(_) => self.restart(RestartReason::Diverged, out),
            None => {}
        }
    }

    fn set_reached(&mut self, certified: CertifiedCheckpoint, state: Snapshot) {
        let order = certified.checkpoint().order;
        self.snapshots.add(order, state.clone());
        self.snapshots.trim(order, self.machine.position().order);
        self.snapshots.promised.take_if(|_| self.context.is_member());
        self.cold_start.on_reached(&self.reached.0, &certified);
        self.reached = (certified, state);
    }

    fn execute_ready(&mut self, out: &mut Out) {
        while self.machine.position().epoch == self.target.position().epoch
            && self.machine.next_epoch().is_none()
            && !self.durability.is_congested()
            && !self.machine.store().is_congested()
            && !self.is_stopped
            && self.machine.unsupported_level().is_none()
            && let Some(next) = self.committed.first_entry()
            && *next.key() == self.machine.position().order + 1
            && next.get().verdicts.is_some()
        {
            let Committed { batch, proof, verdicts } = next.remove();
            let verdicts = verdicts.unwrap_or_default();
            let result = self.machine.execute(&batch, &verdicts);
            self.check_store(out);
            let position = self.machine.position();
            self.finish_batch(ExecutedBatch { position, batch, proof, verdicts }, result, out);
        }
    }

    fn finish_batch(&mut self, executed: ExecutedBatch, result: BatchResult, out: &mut Out) {
        let BatchResult { receipt, replies, backlog_after, reading_wanted_at, needs_sync } = result;
        let (order, is_member) = (receipt.order, self.context.is_member());
        if is_member {
            self.executed_bundles.extend(executed.batch.headers());
        } else {
            self.cold_start.record(executed.clone());
        }
        self.durability.log(LogRecord::Batch(executed), needs_sync || !is_member);

        let mut own_replies = Vec::new();
        for ((id, digest), bytes) in receipt.replies.iter().zip(replies) {
            match id.origin == self.context.me {
                true => own_replies.push(bytes),
                false => self.recent_replies.add(*digest, bytes),
            }
        }
        if is_member {
            self.durability.hold(Output::Troxy(FromReplica::Executed { receipt, own_replies }));
            for reading in backlog_after.iter().filter(|id| id.origin == self.context.me) {
                self.durability
                    .hold(Output::Troxy(FromReplica::RequestClockReading(reading.sequence)));
            }
            if let Some(time) = reading_wanted_at {
                self.durability.hold(Output::Troxy(FromReplica::RequestClockReadingAt(time)));
            }
        }

        // An epoch's last batch gets no checkpoint, so no replica can skip it and miss the end.
        if let Some(start) = self.machine.next_epoch().cloned() {
            self.snapshots.add(order, self.machine.snapshot());
            self.durability.raise_epoch_min(start.members.epoch());
            if is_member {
                self.durability.hold(Output::Troxy(FromReplica::Sign(Box::new(start))));
            }
        } else if is_member
            && order.is_multiple_of(self.context.settings.checkpoint_interval)
            && !self.is_stopped
        {
            let snapshot = self.machine.snapshot();
            let checkpoint = Checkpoint { order, state: snapshot.digest() };
            out.output(Output::Ordering(ToOrdering::Checkpoint(checkpoint)));
            self.snapshots.add(order, snapshot);
        }
    }
}
