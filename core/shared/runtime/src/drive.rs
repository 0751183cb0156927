//! The loop that runs one stage.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use troika_wire::stage::{Effects, Stage, Weigh};

use crate::links::{Arrival, Links};
use crate::{Gauge, Mailbox};

const NO_DEADLINE: Duration = Duration::from_secs(3600);

/// Each turn processes everything that has arrived, reads the clock once, and writes once to each
/// link.
///
/// `route` delivers an output, and returns the response if there is an immediate one. The stages in
/// `wakes` are notified after each turn, and no link is read while one in `yields_to` is full.
pub async fn drive<S: Stage<Input: Weigh> + ?Sized>(
    stage: &mut S,
    inbox: Mailbox<S::Input>,
    links: Links<S::Peer>,
    wakes: Vec<Gauge>,
    yields_to: Vec<Gauge>,
    mut route: impl FnMut(S::Output) -> Option<S::Input>,
) -> anyhow::Result<()> {
    let start = Instant::now();
    let mut timer = pin!(sleep_until(start));
    let (mut inputs, mut arrivals, mut out) = (Vec::new(), Vec::new(), Effects::default());
    loop {
        let behind = yields_to.iter().find(|gauge| gauge.is_full());
        let network = async {
            match behind {
                Some(gauge) => gauge.wait_until_not_full().await,
                None => links.arrived().await,
            }
        };
        let work = async {
            tokio::select! {
                biased;
                () = inbox.notified() => {}
                () = network => {}
                () = &mut timer => {}
            }
        };
        after_other_tasks(work).await;

        let now = start.elapsed();
        inbox.take(&mut inputs);
        inputs.drain(..).for_each(|input| stage.handle_input(now, input, &mut out));
        if behind.is_none() {
            links.take(&mut arrivals);
        }
        for arrival in arrivals.drain(..) {
            match arrival {
                Arrival::Message(from, message) => stage.handle_peer(now, from, message, &mut out),
                Arrival::Lost(peer) => stage.handle_link_lost(peer),
            }
        }
        loop {
            stage.end_turn(now, &mut out);
            inputs.extend(out.outputs.drain(..).filter_map(&mut route));
            if inputs.is_empty() {
                break;
            }
            inputs.drain(..).for_each(|input| stage.handle_input(now, input, &mut out));
        }
        out.sends.drain(..).for_each(|(recipient, message)| links.send(recipient, &message));

        let deadline = start + stage.deadline().unwrap_or(now + NO_DEADLINE);
        // Waking early is harmless, so the timer is moved only when it must be.
        if deadline < timer.deadline() || timer.deadline() <= start + now {
            timer.as_mut().reset(deadline);
        }
        wakes.iter().for_each(Gauge::notify);
    }
}

/// Under steady load `work` is always ready, which would starve the links' tasks. Yielding costs a
/// system call, so it is skipped if `work` had to wait.
async fn after_other_tasks(work: impl Future<Output = ()>) {
    let (mut work, mut has_waited) = (pin!(work), false);
    poll_fn(|context| {
        let polled = work.as_mut().poll(context);
        has_waited |= polled.is_pending();
        polled
    })
    .await;
    if !has_waited {
        tokio::task::yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn constant_work_does_not_starve_other_tasks() {
        let other = tokio::spawn(async {});
        after_other_tasks(async {}).await;
        assert!(other.is_finished());
    }
}
