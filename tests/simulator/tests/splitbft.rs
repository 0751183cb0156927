//! SplitBFT's promises that go beyond f faulty nodes, and those that no general checker demands.

#![cfg(test)]

use std::time::Duration;

use troika_simulator::{Port, Takeover, Wiretap, World, run_seed};
use troika_wire::keyring::Role;
use troika_wire::{NodeId, Protocol, Settings};

const NODES: [NodeId; 4] = [NodeId(0), NodeId(1), NodeId(2), NodeId(3)];

fn cluster(seed: u64, faulty_executions: &[NodeId]) -> World {
    let settings = Settings { checkpoint_interval: 4, window: 16, ..Settings::default() };
    World::running(Protocol::SplitBft, seed, 4, settings, faulty_executions).unwrap()
}

fn wait_ms(world: &mut World, milliseconds: u64) {
    world.run_for(Duration::from_millis(milliseconds)).unwrap();
}

fn writes(world: &mut World, through: NodeId, within_ms: u64) -> bool {
    let write = world.write(through, 0);
    wait_ms(world, within_ms);
    world.result(write).is_some()
}

/// The checkers watch every step. Afterwards the nodes restart without the attacker.
fn withstands(faulty_executions: &[NodeId], take_over: impl Fn(&mut Takeover)) {
    let mut commits_extorted = 0;
    for seed in 0..12 {
        let mut world = cluster(seed, faulty_executions);
        take_over(&mut world.takeover);
        faulty_executions.iter().for_each(|node| world.traitor(*node).tactics.lie = 1.0);
        for node in NODES.iter().cycle().take(4 + seed as usize) {
            assert!(writes(&mut world, *node, 1200), "seed {seed}");
        }
        for node in NODES {
            world.write(node, 0);
            world.heist();
            world.read(node, 0);
            wait_ms(&mut world, 100);
        }
        commits_extorted += std::mem::take(&mut world.takeover).commits_extorted;

        faulty_executions.iter().for_each(|node| world.traitor(*node).tactics.lie = 0.0);
        NODES.into_iter().for_each(|node| world.restart(node).unwrap());
        wait_ms(&mut world, 2000);
        let read = world.read(NODES[3], 0);
        wait_ms(&mut world, 500);
        assert!(world.result(read).is_some(), "seed {seed}");
        world.check_history().unwrap();
    }
    assert!(commits_extorted > 0, "the attacker never got as far as a commit");
}

/// Figure 3.1 of the thesis.
#[test]
fn a_different_compartment_may_be_faulty_on_each_of_three_nodes_in_four() {
    withstands(&[NODES[2]], |takeover| {
        let roles = [Role::Preparation, Role::Confirmation, Role::Execution];
        NODES.into_iter().zip(roles).for_each(|(node, role)| takeover.steal(node, role));
    });
}

#[test]
fn every_broker_may_be_faulty() {
    withstands(&[], |takeover| takeover.brokers.extend(NODES));
}

#[test]
fn one_compartment_too_many_breaks_agreement() {
    let is_broken = |seed| {
        let mut world = cluster(seed, &[]);
        world.takeover.brokers.extend(NODES);
        NODES[..2].iter().for_each(|node| world.takeover.steal(*node, Role::Preparation));
        assert!(NODES.into_iter().all(|node| writes(&mut world, node, 50)));
        world.heist();
        world.run_for(Duration::from_millis(50)).is_err_and(|found| found.property == "agreement")
    };
    assert!((0..20).any(is_broken));
}

#[test]
fn no_broker_preparation_or_confirmation_sees_a_request_where_a_pillar_sees_all() {
    for (protocol, size, seen) in [(Protocol::SplitBft, 4, 0), (Protocol::Hybster, 3, 4)] {
        let mut world = World::running(protocol, 1, size, Settings::default(), &[]).unwrap();
        world.wiretap = Some(Wiretap::default());
        assert!(NODES[..3].iter().all(|node| writes(&mut world, *node, 50)));
        world.crash(NODES[0]);
        assert!(writes(&mut world, NODES[2], 2000));
        assert_eq!(world.wiretap.unwrap().writes_seen(), seen);
    }
}

#[test]
fn a_lone_request_waits_for_no_timer_and_outlives_its_leader() {
    assert!(writes(&mut cluster(1, &[]), NODES[1], 15));
    for delay_us in (0..8000).step_by(500) {
        let mut world = cluster(1, &[]);
        let write = world.write(NODES[2], 0);
        world.run_for(Duration::from_micros(delay_us)).unwrap();
        world.crash(NODES[0]);
        wait_ms(&mut world, 1500);
        assert!(world.result(write).is_some());
    }
}

#[test]
fn a_lone_doubter_goes_on_voting_and_a_second_one_moves_all() {
    let mut world = cluster(1, &[]);
    let views =
        |world: &World| [0, 1, 2].map(|node| world.status(NODES[node]).unwrap().ordering.view);
    world.depose(NODES[1], 0);
    world.crash(NODES[3]);
    wait_ms(&mut world, 300);
    assert!(writes(&mut world, NODES[2], 50) && views(&world) == [0; 3]);
    world.depose(NODES[2], 0);
    wait_ms(&mut world, 50);
    assert!(writes(&mut world, NODES[2], 50) && views(&world) == [1; 3]);
}

#[test]
fn four_of_six_nodes_go_on_and_admit_the_two_that_restart() {
    let mut world = World::running(Protocol::SplitBft, 1, 6, Settings::default(), &[]).unwrap();
    let epoch = world.health(NODES[0]).epoch;
    for node in [NodeId(4), NodeId(5)] {
        world.restart(node).unwrap();
        world.stall(node, Port::Executor, Port::Troxy, Duration::from_secs(1));
    }
    wait_ms(&mut world, 800);
    assert!(writes(&mut world, NODES[1], 50) && world.health(NODES[0]).epoch == epoch);
    wait_ms(&mut world, 1500);
    assert!(writes(&mut world, NodeId(5), 50) && world.health(NODES[0]).epoch == epoch + 2);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run_seed(Protocol::SplitBft, 7).unwrap(), run_seed(Protocol::SplitBft, 7).unwrap());
}
