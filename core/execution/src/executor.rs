//! The stage around the state machine: it puts batches in order and keeps up with checkpoints.

use std::collections::BTreeMap;

use troika_wire::boundary::{BundleVerdicts, CheckBundles, FromReplica};
use troika_wire::bundle::{Batch, BundleSeal};
use troika_wire::ordering::{Checkpoint, FromOrdering, ToOrdering};
use troika_wire::stage::{Stage, Time};
use troika_wire::{NodeId, Order, Seat};

use crate::Service;
use crate::catch_up::CatchUp;
use crate::machine::Machine;
use crate::messages::{Input, Out, Output, TransferMessage};
use crate::recent_replies::RecentReplies;
use crate::snapshots::Snapshots;

pub struct Executor<S> {
    seat: Seat,
    machine: Machine<S>,
    committed: BTreeMap<Order, Committed>,
    stable: Checkpoint,
    snapshots: Snapshots,
    catch_up: Option<CatchUp>,
    recent_replies: RecentReplies,
    /// What ordering has not yet been told.
    settled: Vec<BundleSeal>,
    reported: Order,
    diverged: bool,
}

struct Committed {
    batch: Batch,
    /// The trusted part's verdict on each bundle, once it is here.
    genuine: Option<Vec<bool>>,
}

impl<S: Service> Executor<S> {
    pub fn new(seat: &Seat, service: S) -> Self {
        Self {
            seat: seat.clone(),
            machine: Machine::new(service, seat.members.epoch()),
            committed: BTreeMap::new(),
            stable: Checkpoint::default(),
            snapshots: Snapshots::default(),
            catch_up: None,
            recent_replies: RecentReplies::default(),
            settled: Vec::new(),
            reported: 0,
            diverged: false,
        }
    }

    fn execute_ready(&mut self, out: &mut Out) {
        while let Some(next) = self.committed.first_entry()
            && *next.key() == self.machine.executed() + 1
            && next.get().genuine.is_some()
        {
            let Committed { batch, genuine } = next.remove();
            self.execute(&batch, &genuine.unwrap_or_default(), out);
        }
    }

    fn execute(&mut self, batch: &Batch, genuine: &[bool], out: &mut Out) {
        let (receipt, replies) = self.machine.execute(batch, genuine);
        let order = receipt.order;
        let mut own_replies = Vec::new();
        for ((id, digest), bytes) in receipt.replies.iter().zip(replies) {
            match id.origin == self.seat.me {
                true => own_replies.push(bytes),
                false => self.recent_replies.add(*digest, bytes),
            }
        }
        out.output(Output::Troxy(FromReplica::Executed { receipt, own_replies }));
        self.settled.extend(batch.bundles().iter().map(|bundle| *bundle.seal()));

        if order.is_multiple_of(self.seat.settings.checkpoint_interval) {
            let snapshot = self.machine.snapshot();
            let checkpoint = Checkpoint { order, state: snapshot.digest() };
            self.snapshots.add(order, snapshot);
            out.output(Output::Ordering(ToOrdering::Checkpoint(checkpoint)));
        }
    }

    fn stabilize(&mut self, now: Time, checkpoint: Checkpoint, out: &mut Out) {
        self.stable = checkpoint;
        self.snapshots.trim(now, checkpoint.order);
        let own = self.snapshots.get(checkpoint.order);
        let diverged = own.is_some_and(|state| state.digest() != checkpoint.state);
        if diverged && !self.diverged {
            tracing::error!(
                order = checkpoint.order,
                "this replica's state differs from the quorum's"
            );
        }
        self.diverged = diverged;

        let too_old = checkpoint.order.saturating_sub(2 * self.seat.settings.window);
        self.committed = self.committed.split_off(&too_old);
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.note_stable(now, checkpoint, out);
        }
    }

    /// Batches that are still on their way may make a transfer needless, so they are executed
    /// while it runs.
    fn keep_up(&mut self, now: Time, out: &mut Out) {
        loop {
            self.execute_ready(out);
            let executed = self.machine.executed();
            let ended = self.catch_up.take_if(|catch_up| catch_up.target() <= executed);
            if executed >= self.stable.order {
                return;
            }
            let catch_up = self.catch_up.get_or_insert_with(|| {
                let too_slow = ended.and_then(|ended| ended.source());
                CatchUp::start(&self.seat, self.machine.state(), self.stable, too_slow, now, out)
            });
            catch_up.end_turn(now, out);
            let Some(state) = catch_up.finished() else { return };

            let order = catch_up.target();
            tracing::info!(from = executed, to = order, "caught up by state transfer");
            self.snapshots.add(order, state.clone());
            self.machine.restore(order, state);
            self.committed = self.committed.split_off(&(order + 1));
        }
    }
}

impl<S: Service> Stage for Executor<S> {
    type Peer = TransferMessage;
    type Input = Input;
    type Output = Output;

    fn handle_peer(&mut self, now: Time, from: NodeId, message: TransferMessage, out: &mut Out) {
        match message {
            TransferMessage::Fetch(order, places) => self.snapshots.ask(from, order, places),
            TransferMessage::Pieces(order, pieces) => {
                if let Some(catch_up) = &mut self.catch_up {
                    catch_up.accept(now, from, order, pieces, out);
                }
            }
        }
    }

    fn handle_input(&mut self, now: Time, input: Input, out: &mut Out) {
        match input {
            Input::Ordering(FromOrdering::Committed(order, batch)) => {
                if order > self.machine.executed() {
                    out.output(Output::Check(CheckBundles { order, seals: batch.seals() }));
                    self.committed.insert(order, Committed { batch, genuine: None });
                }
            }
            Input::Ordering(FromOrdering::Stable(checkpoint)) => {
                self.stabilize(now, checkpoint, out)
            }
            Input::Verdicts(BundleVerdicts { order, genuine }) => {
                if let Some(committed) = self.committed.get_mut(&order) {
                    committed.genuine = Some(genuine);
                }
            }
            Input::FindReplies(wanted) => {
                if let Some(replies) = self.recent_replies.get(&wanted.digest) {
                    out.output(Output::Troxy(FromReplica::Replies(wanted, replies.clone())));
                }
            }
        }
    }

    fn end_turn(&mut self, now: Time, out: &mut Out) {
        self.keep_up(now, out);
        self.snapshots.answer(now, self.seat.settings.tick(), out);
        let order = self.machine.executed();
        if std::mem::replace(&mut self.reported, order) < order {
            let bundles = std::mem::take(&mut self.settled);
            out.output(Output::Ordering(ToOrdering::Executed { order, bundles }));
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.catch_up.iter().map(CatchUp::deadline).chain(self.snapshots.deadline()).min()
    }

    fn retained(&self) -> usize {
        self.committed.len() + self.snapshots.len()
    }
}
