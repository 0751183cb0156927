//! Transactions with a restart after every answer.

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
        world.step_dealers();
        world.run_for(Duration::from_millis(2))?;
    }
    Ok(())
}

/// The next requests are anywhere on their way when the power fails.
fn restart_at_every_step(protocol: Protocol, size: u8, seed: u64) -> Result<(), Violation> {
    let mut world = World::running(protocol, seed, size, protocol.usual_settings(), &[])?;
    let mut rng = Rng::seed_from_u64(seed);
    world.clocks_run = true;
    world.begin_dealing(20)?;
    for _ in 0..RESTARTS {
        let answers = world.dealing.answers;
        run_until(&mut world, |world| world.dealing.answers > answers)?;
        world.step_dealers();
        world.run_for(Duration::from_micros(rng.random_range(0..8000)))?;
        let one = rng.random_range(0..size);
        let victims = if rng.random_bool(0.5) { 0..size } else { one..one + 1 };
        victims.clone().for_each(|node| world.crash(NodeId(node)));
        victims.into_iter().try_for_each(|node| world.restart(NodeId(node)))?;
    }
    world.dealing.wind_up();
    run_until(&mut world, |world| world.dealing.is_settled())?;
    assert!(world.dealing.commits() > 10 && world.dealing.waits > 0, "too little has happened");
    world.check_history()
}

#[test]
fn under_hybster_the_history_is_strictly_serializable_and_no_lock_is_left() {
    (0..3).for_each(|seed| restart_at_every_step(Protocol::Hybster, 3, seed).unwrap());
}

#[test]
fn under_splitbft_too() {
    restart_at_every_step(Protocol::SplitBft, 4, 0).unwrap();
}
