//! Derives events, such as view changes and alarms, from Troxy's outputs.

use std::time::Instant;

use troika_api::EventKind;
use troika_troxy::Output;
use troika_wire::boundary::OrderingStatus;
use troika_wire::health::Alarm;
use troika_wire::{Epoch, NodeId, View};

#[derive(Default)]
pub struct EventRecorder {
    pub view_changes: u64,
    established: (Epoch, View),
    leader: Option<NodeId>,
    /// When the last established view was left.
    left: Option<Instant>,
    alarms: Vec<Alarm>,
}

impl EventRecorder {
    pub fn handle_output(&mut self, output: &Output, mut record: impl FnMut(EventKind)) {
        match output {
            Output::ReplicaStatus(status) => self.on_ordering_status(status.ordering, record),
            Output::Health(health) => {
                let new = health.alarms.iter().filter(|alarm| !self.alarms.contains(alarm));
                new.for_each(|alarm| record(EventKind::Alarm { alarm: *alarm }));
                self.alarms.clone_from(&health.alarms);
            }
            Output::DiskError(Some(error)) => record(EventKind::DiskError { error: error.clone() }),
            _ => {}
        }
    }

    fn on_ordering_status(&mut self, status: OrderingStatus, mut record: impl FnMut(EventKind)) {
        let OrderingStatus { epoch, view, leader, established, cause } = status;
        if (epoch, view) <= self.established {
            return;
        }
        let left = *self.left.get_or_insert_with(Instant::now);
        if !established {
            return;
        }
        if epoch > self.established.0 {
            record(EventKind::Epoch { epoch, leader });
        }
        if view > 0 {
            self.view_changes += 1;
            let pause_ms = left.elapsed().as_millis() as u64;
            let former_leader = self.leader;
            record(EventKind::ViewChange { epoch, view, leader, former_leader, cause, pause_ms });
        }
        (self.established, self.leader, self.left) = ((epoch, view), Some(leader), None);
    }
}
