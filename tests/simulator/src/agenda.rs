//! The two collections that every event passes through. Neither allocates once it has grown.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use troika_wire::stage::Time;

use crate::node::Port;

/// Events by their time, and then in the order of their adding.
pub struct Agenda<T> {
    /// Nanoseconds and number as one key, with the event's slot.
    due: BinaryHeap<Reverse<(u128, usize)>>,
    slots: Vec<Option<T>>,
    free: Vec<usize>,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { due: BinaryHeap::new(), slots: Vec::new(), free: Vec::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    pub fn add(&mut self, time: Time, event: T) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(event);
        self.added += 1;
        self.due.push(Reverse((time.as_nanos() << 64 | u128::from(self.added), slot)));
    }

    pub fn take_due(&mut self, end: Time) -> Option<(Time, T)> {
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

    pub fn retain(&mut self, stays: impl Fn(&T) -> bool) {
        self.slots.iter_mut().for_each(|slot| _ = slot.take_if(|event| !stays(event)));
    }
}

#[derive(Default)]
pub struct ByPort<T>(Vec<T>);

impl<T: Default> ByPort<T> {
    pub fn at(&mut self, port: Port) -> &mut T {
        let index = match port {
            Port::Troxy => 0,
            Port::Executor => 1,
            Port::Notary => 2,
            Port::Log => 3,
            Port::Database => 4,
            Port::Client => 5,
            Port::Lane(lane) => 6 + 2 * usize::from(lane),
            Port::Trinx(lane) => 7 + 2 * usize::from(lane),
        };
        if self.0.len() <= index {
            self.0.resize_with(index + 1, T::default);
        }
        &mut self.0[index]
    }
}
