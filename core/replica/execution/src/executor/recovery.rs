//! Recovery at startup: loads the saved state and replays the log on top of it.

use std::collections::BTreeMap;

use troika_store::RecoveredState;
use troika_wire::OrderNumber;
use troika_wire::codec::decode;
use troika_wire::epoch::{MemberKeys, Position};
use troika_wire::log::{CertifiedCheckpoint, LogRecord};
use troika_wire::ordering::Checkpoint;
use troika_wire::stage::Time;

use super::cold_start::ColdStart;
use super::{Executor, ExecutorInit};
use crate::Service;
use crate::durability::Durability;
use crate::heartbeats::Heartbeats;
use crate::machine::StateMachine;
use crate::recent_replies::RecentReplies;
use crate::snapshots::Snapshots;

impl<S: Service> Executor<S> {
    pub fn new(init: ExecutorInit, service: S) -> Self {
        let ExecutorInit { context, member_keys, check_proof, recovered } = init;
        let RecoveredState { state, label, log, alarm_kind } = recovered;
        let saved = label.and_then(|label| decode(&label).ok());
        let saved = saved.unwrap_or_else(|| empty_state(&member_keys));
        let saved_position = saved.position();
        let mut machine = StateMachine::new(service, &context, &saved, state.clone());
        let (mut reached, mut cold_start) = ((saved, state), ColdStart::default());

        // A record that is not next in order predates the save, or follows a state transfer that
        // was never saved.
        for record in without_abandoned_batches(log.records) {
            let Position { epoch, order } = machine.position();
            match record {
                LogRecord::Batch(executed) => {
                    if executed.position == (Position { epoch, order: order + 1 })
                        && machine.next_epoch().is_none()
                        && machine.unsupported_level().is_none()
                    {
                        machine.execute(&executed.batch, &executed.verdicts);
                        cold_start.record(executed);
                        // A failure stays in the store, and the first turn reports it.
                        if machine.store().has_much_unwritten() {
                            machine.store().write_blocks().ok();
                        }
                    }
                }
                LogRecord::Epoch(certificate) => {
                    if let Some(state) = machine.enter(&certificate.start) {
                        let base = CertifiedCheckpoint::from_epoch_base(*certificate);
                        cold_start.on_reached(&reached.0, &base);
                        reached = (base, state);
                    }
                }
            }
        }

        let position = machine.position();
        let next_epoch = machine.next_epoch().map_or(0, |start| start.members.epoch());
        let mut snapshots = Snapshots::default();
        snapshots.add(position.order, machine.snapshot());
        snapshots.add(reached.0.checkpoint().order, reached.1.clone());
        tracing::info!(
            position.epoch,
            position.order,
            replayed = position.order - reached.0.checkpoint().order,
            "recovered"
        );
        let genesis = CertifiedCheckpoint::from_epoch_base(member_keys.genesis().clone());
        let is_of_an_earlier_term = position < genesis.position();
        let latest = if is_of_an_earlier_term { &genesis } else { &reached.0 };
        let epoch_min =
            log.epoch_min.max(position.epoch).max(next_epoch).max(genesis.position().epoch);
        let mut executor = Self {
            target: reached.0.clone(),
            latest_certificate: latest.certificate.clone(),
            durability: Durability::new(epoch_min, saved_position, position),
            heartbeats: Heartbeats::new(&context, &member_keys),
            cold_start,
            committed: BTreeMap::new(),
            catch_up: None,
            recent_replies: RecentReplies::default(),
            signed: None,
            executed_bundles: Vec::new(),
            reported: position,
            health: None,
            next_tick: Time::ZERO,
            ticks_since_term_end: 0,
            is_stopped: false,
            context,
            member_keys,
            check_proof,
            machine,
            reached,
            snapshots,
            alarm_kind,
        };
        if is_of_an_earlier_term {
            executor.set_target(genesis);
        }
        executor
    }
}

/// The checkpoint at which the first term began.
fn empty_state(member_keys: &MemberKeys) -> CertifiedCheckpoint {
    let mut certificate = member_keys.genesis().clone();
    certificate.start.members = certificate.members().moved_to(0, Checkpoint::default());
    CertifiedCheckpoint::from_epoch_base(certificate)
}

/// Drops batches above the base of a later epoch. Replaying them would overshoot that base.
fn without_abandoned_batches(mut records: Vec<LogRecord>) -> impl Iterator<Item = LogRecord> {
    let mut base = OrderNumber::MAX;
    let is_live = |record: &LogRecord| {
        let order = record.position().order;
        if let LogRecord::Epoch(_) = record {
            base = base.min(order);
            return true;
        }
        order <= base
    };
    records.reverse();
    records.retain(is_live);
    records.into_iter().rev()
}

#[cfg(test)]
mod tests {
    use troika_wire::bundle::Batch;
    use troika_wire::epoch::{EpochCertificate, EpochStart};
    use troika_wire::log::ExecutedBatch;
    use troika_wire::{Incarnation, Membership, NodeId};

    use super::*;

    #[test]
    fn a_batch_above_a_later_epochs_base_is_not_replayed() {
        let batch = |epoch, order| {
            let (position, proof, verdicts) = (Position { epoch, order }, "".into(), vec![]);
            LogRecord::Batch(ExecutedBatch { position, batch: Batch::empty(), proof, verdicts })
        };
        let base = Checkpoint { order: 8, ..Checkpoint::default() };
        let members = Membership::new(2, vec![Incarnation([1; 16]); 3], base, NodeId(0)).unwrap();
        let start = EpochStart { members, follows: None, successor: None };
        let epoch = LogRecord::Epoch(Box::new(EpochCertificate { start, signatures: vec![] }));
        let live = without_abandoned_batches(vec![batch(1, 8), batch(1, 9), epoch, batch(2, 9)]);
        let positions = live.map(|record| (record.position().epoch, record.position().order));
        assert_eq!(positions.collect::<Vec<_>>(), [(1, 8), (2, 8), (2, 9)]);
    }
}
