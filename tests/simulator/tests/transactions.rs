//! Runs transactions with a restart after every reply.

#![cfg(test)]

use std::time::Duration;

use rand::{RngExt, SeedableRng};
use troika_simulator::checkers::Violation;
use troika_simulator::{Rng, World};
use troika_wire::{NodeId, Protocol};

const RESTARTS: usize = 80;

fn run_until(world: &mut World, is_reached: impl Fn(&World) -> bool) -> Result<(), Violation> {
    let end = world.now() + Duration::from_secs(300);
    while !is_reached(world) {
        assert!(world.now() < end, "the clients are stuck");
        world.step_transactions();
        world.run_for(Duration::from_millis(2))?;
    }
    Ok(())
}

/// Power fails at a random point while the next requests are in flight.
fn restart_at_every_step(protocol: Protocol, size: u8, seed: u64) -> Result<(), Violation> {
    let mut world = World::with_protocol(protocol, seed, size, protocol.default_settings(), &[])?;
    let mut rng = Rng::seed_from_u64(seed);
    world.clocks_run = true;
    world.start_transactions(20)?;
    for _ in 0..RESTARTS {
        let answers = world.transactions.answers;
        run_until(&mut world, |world| world.transactions.answers > answers)?;
        world.step_transactions();
        world.run_for(Duration::from_micros(rng.random_range(0..8000)))?;
        let one = rng.random_range(0..size);
        let victims = if rng.random_bool(0.5) { 0..size } else { one..one + 1 };
        victims.clone().for_each(|node| world.crash(NodeId(node)));
        victims.into_iter().try_for_each(|node| world.restart(NodeId(node)))?;
    }
    world.transactions.stop();
    run_until(&mut world, |world| world.transactions.is_finished())?;
    assert!(
        world.transactions.commits() > 10 && world.transactions.waits > 0,
        "too few commits or lock waits"
    );
    world.check_history()
}

#[test]
fn under_hybster_the_history_is_strictly_serializable_and_no_lock_is_left() {
    (0..3).for_each(|seed| restart_at_every_step(Protocol::Hybster, 3, seed).unwrap());
}

#[test]
fn under_splitbft_the_history_is_strictly_serializable_and_no_lock_is_left() {
    restart_at_every_step(Protocol::SplitBft, 4, 0).unwrap();
}
