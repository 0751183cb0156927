//! The event queue and a map by port. Both are on the hot path, so they reuse their allocations.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use troika_wire::stage::Time;

use crate::node::StagePort;

/// Events ordered by time, and then by insertion order.
pub struct EventQueue<T> {
    /// The time in nanoseconds and the insertion number as one key, with the event's slot.
    due: BinaryHeap<Reverse<(u128, usize)>>,
    slots: Vec<Option<T>>,
    free: Vec<usize>,
    added: u64,
}

impl<T> Default for EventQueue<T> {
    fn default() -> Self {
        Self { due: BinaryHeap::new(), slots: Vec::new(), free: Vec::new(), added: 0 }
    }
}

impl<T> EventQueue<T> {
    pub fn add(&mut self, time: Time, event: T) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(event);
        self.added += 1;
        self.due.push(Reverse((time.as_nanos() << 64 | u128::from(self.added), slot)));
    }

    pub fn pop_due(&mut self, end: Time) -> Option<(Time, T)> {
        loop {
            let Reverse((key, slot)) = *self.due.peek()?;
            let time = Some(Time::from_nanos((key >> 64) as u64)).filter(|time| *time <= end)?;
            self.due.pop();
            self.free.push(slot);
            if let Some(event) = self.slots[slot].take() {
                return Some((time, event));
            }
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.slots.iter_mut().for_each(|slot| _ = slot.take_if(|event| !keep(event)));
    }
}

#[derive(Default)]
pub struct ByPort<T>(Vec<T>);

impl<T: Default> ByPort<T> {
    pub fn at(&mut self, port: StagePort) -> &mut T {
        let index = match port {
            StagePort::Troxy => 0,
            StagePort::Executor => 1,
            StagePort::Authenticator => 2,
            StagePort::Log => 3,
            StagePort::Database => 4,
            StagePort::Client => 5,
            StagePort::Admin => 6,
            StagePort::Lane(lane) => 7 + 2 * usize::from(lane),
            StagePort::Trinx(lane) => 8 + 2 * usize::from(lane),
        };
        if self.0.len() <= index {
            self.0.resize_with(index + 1, T::default);
        }
        &mut self.0[index]
    }
}
