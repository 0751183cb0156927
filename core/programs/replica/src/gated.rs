//! The replica as SplitBFT's Execution. All that passes between it and the broker takes the gate.

use std::cell::RefCell;

use troika_execution as execution;
use troika_runtime::channels::End;
use troika_runtime::{Mailbox, Outlet, Thread};
use troika_splitbft::{Gate, audit};

use crate::parts::{Execution, Parts};
use crate::stages::{self, Inbox, Start};

pub fn start<E: Execution>(
    gate: Gate,
    to_broker: End,
    mut start: Start,
    parts: &Parts<E>,
) -> anyhow::Result<(Inbox, Vec<Thread>)> {
    let outbox = Mailbox::default();
    let inbox = Inbox::new(Outlet::to(&outbox, |message| message));
    let (beside, own) = (start.beside_first_pillar.take(), inbox.clone());
    let gate = Thread::spawn("gate", async move || {
        beside.into_iter().for_each(|beside| beside(own.clone()));
        let (gate, wakes) = (RefCell::new(gate), vec![own.executor.gauge().clone()]);
        // A broker that does not read is not read either.
        let yields_to = vec![own.executor.gauge().clone(), outbox.gauge().clone()];
        let pass_on = |message| gate.borrow_mut().pass_on(message);
        let admit = |(epoch, claim)| {
            if gate.borrow_mut().admits(epoch, &claim) {
                own.executor.post(execution::Input::Ordering(epoch, claim));
            }
        };
        to_broker.open().await?.carry_through(pass_on, outbox, wakes, yields_to, admit).await
    })?;
    let execution = stages::start_execution(inbox.clone(), audit, start, parts)?;
    Ok((inbox, vec![gate, execution]))
}
