//! A start: the saved state, and the log replayed on top of it.

use std::collections::BTreeMap;

use troika_store::Recovered;
use troika_wire::OrderNumber;
use troika_wire::codec::decode;
use troika_wire::epoch::{MemberKeys, Position};
use troika_wire::log::{CertifiedCheckpoint, Record};
use troika_wire::ordering::Checkpoint;
use troika_wire::stage::Time;

use super::cold_start::ColdStart;
use super::{Executor, Origin};
use crate::Service;
use crate::durability::Durability;
use crate::machine::Machine;
use crate::messages::Out;
use crate::recent_replies::RecentReplies;
use crate::roll_call::RollCall;
use crate::snapshots::Snapshots;

impl<S: Service> Executor<S> {
    pub fn new(Origin { seat, roster, audit, recovered }: Origin, service: S) -> Self {
        let Recovered { state, label, log, trouble } = recovered;
        let saved = label.and_then(|label| decode(&label).ok());
        let saved = saved.unwrap_or_else(|| empty_state(&roster));
        let saved_position = saved.position();
        let mut machine = Machine::new(service, seat.protocol, &saved, state.clone());
        let (mut resting, mut journal) = ((saved, state), Vec::new());

        // What does not follow on is older than the save, or came after a transfer that was
        // never saved.
        for record in without_dead_ends(log.records) {
            let Position { epoch, order } = machine.position();
            match record {
                Record::Batch(executed) => {
                    if executed.position == (Position { epoch, order: order + 1 })
                        && machine.ending().is_none()
                        && machine.outdated().is_none()
                    {
                        machine.execute(&executed.batch, &executed.genuine);
                        journal.push(executed);
                    }
                }
                Record::Epoch(certificate) => {
                    if let Some(state) = machine.enter(&certificate.start) {
                        resting = (CertifiedCheckpoint::base_of(*certificate), state);
                        journal.clear();
                    }
                }
            }
        }

        let position = machine.position();
        let opened = machine.ending().map_or(0, |start| start.members.epoch());
        let mut snapshots = Snapshots::default();
        snapshots.add(position.order, machine.snapshot());
        snapshots.add(resting.0.checkpoint().order, resting.1.clone());
        tracing::info!(position.epoch, position.order, replayed = journal.len(), "recovered");
        let genesis = CertifiedCheckpoint::base_of(roster.genesis().clone());
        let is_of_an_earlier_term = position < genesis.position();
        let mut executor = Self {
            goal: resting.0.clone(),
            known: if is_of_an_earlier_term { &genesis } else { &resting.0 }.certificate.clone(),
            durability: Durability::new(
                log.floor.max(position.epoch).max(opened).max(genesis.position().epoch),
                saved_position,
                position,
            ),
            roll_call: RollCall::new(&seat, &roster),
            cold_start: ColdStart::new(audit, journal),
            committed: BTreeMap::new(),
            catch_up: None,
            recent_replies: RecentReplies::default(),
            signed: None,
            settled: Vec::new(),
            reported: position,
            health: None,
            next_tick: Time::ZERO,
            ticks_past_the_term: 0,
            has_ended: false,
            seat,
            roster,
            machine,
            resting,
            snapshots,
            trouble,
        };
        if is_of_an_earlier_term {
            executor.aim_at(Time::ZERO, genesis, &mut Out::default());
        }
        executor
    }
}

/// Where the first term began.
fn empty_state(roster: &MemberKeys) -> CertifiedCheckpoint {
    let mut certificate = roster.genesis().clone();
    certificate.start.members = certificate.members().moved_to(0, Checkpoint::default());
    CertifiedCheckpoint::base_of(certificate)
}

/// Drops batches that a later epoch has left behind. Replaying one would miss that epoch's base.
fn without_dead_ends(mut records: Vec<Record>) -> impl Iterator<Item = Record> {
    let mut base = OrderNumber::MAX;
    let is_live = |record: &Record| {
        let order = record.position().order;
        if let Record::Epoch(_) = record {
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
    use troika_wire::log::Executed;
    use troika_wire::{Incarnation, Membership, NodeId};

    use super::*;

    #[test]
    fn a_batch_above_a_later_epochs_base_is_not_replayed() {
        let batch = |epoch, order| {
            let (position, proof, genuine) = (Position { epoch, order }, "".into(), vec![]);
            Record::Batch(Executed { position, batch: Batch::empty(), proof, genuine })
        };
        let base = Checkpoint { order: 8, ..Checkpoint::default() };
        let members = Membership::new(2, vec![Incarnation([1; 16]); 3], base, NodeId(0)).unwrap();
        let start = EpochStart { members, follows: None, successor: None };
        let epoch = Record::Epoch(Box::new(EpochCertificate { start, signatures: vec![] }));
        let live = without_dead_ends(vec![batch(1, 8), batch(1, 9), epoch, batch(2, 9)]);
        let positions = live.map(|record| (record.position().epoch, record.position().order));
        assert_eq!(positions.collect::<Vec<_>>(), [(1, 8), (2, 8), (2, 9)]);
    }
}
