//! Tests SplitBFT's guarantees beyond f faulty nodes, and those that no general checker enforces.

#![cfg(test)]

mod common;

use std::time::Duration;

use troika_simulator::{Attacker, StagePort, TrafficRecorder, World, run_seed};
use troika_wire::keyring::VoterRole;
use troika_wire::{NodeId, Protocol, Settings};

use self::common::wait_ms;

const NODES: [NodeId; 4] = [NodeId(0), NodeId(1), NodeId(2), NodeId(3)];

fn cluster(seed: u64, faulty_executions: &[NodeId]) -> World {
    let settings = Settings { checkpoint_interval: 4, window: 16, ..Settings::default() };
    World::with_protocol(Protocol::SplitBft, seed, 4, settings, faulty_executions).unwrap()
}

fn write_succeeds(world: &mut World, through: NodeId, within_ms: u64) -> bool {
    let write = world.write(through, 0);
    wait_ms(world, within_ms);
    world.result(write).is_some()
}

/// Runs attacks with the checkers active, then restarts the nodes without the attacker.
fn assert_tolerates(faulty_executions: &[NodeId], compromise: impl Fn(&mut Attacker)) {
    let mut attack_commits = 0;
    for seed in 0..12 {
        let mut world = cluster(seed, faulty_executions);
        compromise(&mut world.attacker);
        faulty_executions.iter().for_each(|node| world.byzantine(*node).behavior.lie = 1.0);
        for node in NODES.iter().cycle().take(4 + seed as usize) {
            assert!(write_succeeds(&mut world, *node, 1200), "seed {seed}");
        }
        for node in NODES {
            world.write(node, 0);
            world.equivocate();
            world.read(node, 0);
            wait_ms(&mut world, 100);
        }
        attack_commits += std::mem::take(&mut world.attacker).attack_commits;

        faulty_executions.iter().for_each(|node| world.byzantine(*node).behavior.lie = 0.0);
        NODES.into_iter().for_each(|node| world.restart(node).unwrap());
        wait_ms(&mut world, 2000);
        let read = world.read(NODES[3], 0);
        wait_ms(&mut world, 500);
        assert!(world.result(read).is_some(), "seed {seed}");
        world.check_history().unwrap();
    }
    assert!(attack_commits > 0, "the attacker never got as far as a commit");
}

/// Figure 3.1 of the SplitBFT thesis.
#[test]
fn a_different_compartment_may_be_faulty_on_each_of_three_nodes_in_four() {
    assert_tolerates(&[NODES[2]], |attacker| {
        let roles = [VoterRole::Preparation, VoterRole::Confirmation, VoterRole::Execution];
        NODES.into_iter().zip(roles).for_each(|(node, role)| attacker.steal_key(node, role));
    });
}

#[test]
fn every_broker_may_be_faulty() {
    assert_tolerates(&[], |attacker| attacker.brokers.extend(NODES));
}

#[test]
fn one_compartment_too_many_breaks_agreement() {
    let is_broken = |seed| {
        let mut world = cluster(seed, &[]);
        world.attacker.brokers.extend(NODES);
        NODES[..2].iter().for_each(|node| world.attacker.steal_key(*node, VoterRole::Preparation));
        assert!(NODES.into_iter().all(|node| write_succeeds(&mut world, node, 50)));
        world.equivocate();
        world.run_for(Duration::from_millis(50)).is_err_and(|found| found.property == "agreement")
    };
    assert!((0..20).any(is_broken));
}

#[test]
fn splitbft_ordering_sees_no_request_plaintext_but_hybster_does() {
    for (protocol, size, seen) in [(Protocol::SplitBft, 4, 0), (Protocol::Hybster, 3, 4)] {
        let mut world = World::with_protocol(protocol, 1, size, Settings::default(), &[]).unwrap();
        world.recorder = Some(TrafficRecorder::default());
        assert!(NODES[..3].iter().all(|node| write_succeeds(&mut world, *node, 50)));
        world.crash(NODES[0]);
        assert!(write_succeeds(&mut world, NODES[2], 2000));
        assert_eq!(world.recorder.unwrap().writes_seen(), seen);
    }
}

#[test]
fn a_single_request_waits_for_no_timer_and_survives_a_leader_crash() {
    assert!(write_succeeds(&mut cluster(1, &[]), NODES[1], 15));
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
fn one_suspicion_keeps_the_view_and_two_change_it() {
    let mut world = cluster(1, &[]);
    let views =
        |world: &World| [0, 1, 2].map(|node| world.status(NODES[node]).unwrap().ordering.view);
    world.transfer_leadership(NODES[1], 0);
    world.crash(NODES[3]);
    wait_ms(&mut world, 300);
    assert!(write_succeeds(&mut world, NODES[2], 50) && views(&world) == [0; 3]);
    world.transfer_leadership(NODES[2], 0);
    wait_ms(&mut world, 50);
    assert!(write_succeeds(&mut world, NODES[2], 50) && views(&world) == [1; 3]);
}

#[test]
fn four_of_six_nodes_go_on_and_admit_the_two_that_restart() {
    let mut world =
        World::with_protocol(Protocol::SplitBft, 1, 6, Settings::default(), &[]).unwrap();
    let epoch = world.health(NODES[0]).epoch;
    for node in [NodeId(4), NodeId(5)] {
        world.restart(node).unwrap();
        world.stall(node, StagePort::Executor, StagePort::Troxy, Duration::from_secs(1));
    }
    wait_ms(&mut world, 800);
    assert!(write_succeeds(&mut world, NODES[1], 50) && world.health(NODES[0]).epoch == epoch);
    wait_ms(&mut world, 1500);
    assert!(write_succeeds(&mut world, NodeId(5), 50) && world.health(NODES[0]).epoch == epoch + 2);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run_seed(Protocol::SplitBft, 7).unwrap(), run_seed(Protocol::SplitBft, 7).unwrap());
}
