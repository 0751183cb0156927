//! Runs the replica as SplitBFT's Execution compartment. All broker traffic passes through the
//! gate.

use std::cell::RefCell;

use troika_execution as execution;
use troika_runtime::channels::ChannelEnd;
use troika_runtime::{Mailbox, Outlet, Thread};
use troika_splitbft::{ExecutionGate, audit};

use crate::stages::{self, ReplicaInbox, ReplicaSetup};

pub fn start(
    gate: ExecutionGate,
    to_broker: ChannelEnd,
    mut setup: ReplicaSetup,
) -> anyhow::Result<ReplicaInbox> {
    let outbox = Mailbox::default();
    let inbox = ReplicaInbox::new(Outlet::to(&outbox, |message| message));
    let (spawn_tasks, own) = (setup.on_first_pillar_thread.take(), inbox.clone());
    let thread = Thread::spawn("gate", async move || {
        spawn_tasks.into_iter().for_each(|spawn_tasks| spawn_tasks(own.clone()));
        let (gate, wakes) = (RefCell::new(gate), vec![own.executor.gauge().clone()]);
        // Backpressure: stop reading from a broker that does not read its own input.
        let yields_to = vec![own.executor.gauge().clone(), outbox.gauge().clone()];
        let forward = |message| gate.borrow_mut().forward(message);
        let admit = |(epoch, claim)| {
            if gate.borrow_mut().accepts(epoch, &claim) {
                own.executor.post(execution::Input::Ordering(epoch, claim));
            }
        };
        to_broker.forward(outbox, forward, wakes, yields_to, admit).await
    })?;
    thread.detach();
    stages::start_execution(inbox.clone(), audit, setup)?;
    Ok(inbox)
}
