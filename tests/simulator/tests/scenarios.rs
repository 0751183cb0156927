//! Scripted tests of behavior that the design promises but the general checkers do not enforce.

#![cfg(test)]

mod common;

use std::time::Duration;

use troika_hybster::messages::PillarMessage;
use troika_simulator::{StagePort, TermChange, World, run_seed};
use troika_wire::epoch::ForcedStart;
use troika_wire::health::{Alarm, AlarmKind, Phase};
use troika_wire::{Digest, NodeId, Protocol, Settings};

use self::common::wait_ms;

const LEADER: NodeId = NodeId(0);
const NODES: [NodeId; 3] = [LEADER, NodeId(1), NodeId(2)];

fn cluster(faulty: &[NodeId]) -> World {
    World::new(1, 3, Settings::default(), faulty).unwrap()
}

fn views(world: &World) -> [u64; 3] {
    NODES.map(|node| world.status(node).unwrap().ordering.view)
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run_seed(Protocol::Hybster, 7).unwrap(), run_seed(Protocol::Hybster, 7).unwrap());
    assert_ne!(
        run_seed(Protocol::Hybster, 7).unwrap().trace,
        run_seed(Protocol::Hybster, 8).unwrap().trace
    );
}

#[test]
fn a_seed_with_administrators_replays_exactly() {
    let run = run_seed(Protocol::Hybster, 1).unwrap();
    assert!(run.admin_commands > 0);
    assert_eq!(run, run_seed(Protocol::Hybster, 1).unwrap());
}

#[test]
fn leadership_transfer_needs_a_quorum_and_applies_only_to_the_named_view() {
    let mut world = cluster(&[]);
    let mut views_after = |commands: &[(NodeId, u64)]| {
        commands.iter().for_each(|(through, view)| world.transfer_leadership(*through, *view));
        wait_ms(&mut world, 500);
        views(&world)
    };
    assert_eq!(views_after(&[(NODES[1], 0), (NODES[2], 1)]), [0; 3]);
    assert_eq!(views_after(&[(LEADER, 0)]), [1; 3]);
    assert_eq!(views_after(&NODES.map(|node| (node, 0))), [1; 3]);
}

#[test]
fn a_single_request_waits_for_no_timer_and_concurrent_requests_share_batches() {
    let mut world = cluster(&[]);
    let single = world.write(NODES[1], 0);
    wait_ms(&mut world, 10);
    assert!(world.result(single).is_some());

    let mut concurrent = Vec::new();
    for _ in 0..2000 {
        concurrent.extend(NODES.map(|node| world.write(node, 0)));
        world.run_for(Duration::from_micros(50)).unwrap();
    }
    wait_ms(&mut world, 50);
    assert!(concurrent.iter().all(|ticket| world.result(*ticket).is_some()));
    assert!(world.status(LEADER).unwrap().executed < 200);
}

#[test]
fn a_request_in_flight_when_the_leader_crashes_is_answered() {
    for delay_us in (0..6000).step_by(250) {
        let mut world = cluster(&[]);
        let write = world.write(NODES[2], 0);
        world.run_for(Duration::from_micros(delay_us)).unwrap();
        world.crash(LEADER);
        wait_ms(&mut world, 1500);
        assert_eq!(world.result(write), Some(Some(write)), "crash after {delay_us} µs");
    }
}

#[test]
fn a_leader_that_censors_one_troxy_is_replaced() {
    let mut world = cluster(&[LEADER]);
    world.byzantine(LEADER).behavior.censor = Some(NODES[2]);
    let censored = world.write(NODES[2], 0);
    for _ in 0..30 {
        world.write(NODES[1], 1);
        wait_ms(&mut world, 50);
    }
    assert!(world.result(censored).is_some());
    assert_eq!(views(&world)[1..], [1, 1]);
}

#[test]
fn a_replica_that_alone_suspects_the_leader_keeps_voting() {
    let mut world = cluster(&[]);
    world.block(|_, to, _| to == NODES[2]);
    wait_ms(&mut world, 5000);
    world.block(|_, _, _| false);
    wait_ms(&mut world, 300);
    assert_eq!(views(&world), [0, 0, 0]);
    world.crash(NODES[1]);
    let write = world.write(LEADER, 0);
    wait_ms(&mut world, 20);
    assert!(world.result(write).is_some());
    assert_eq!([LEADER, NODES[2]].map(|node| world.status(node).unwrap().ordering.view), [0, 0]);
}

#[test]
fn without_a_stable_checkpoint_nothing_is_ordered_past_the_window() {
    let mut world = cluster(&[]);
    let window = Settings::default().window;
    world.block(|_, _, message| matches!(message, PillarMessage::CheckpointVote(..)));
    for _ in 0..window + 20 {
        world.write(LEADER, 0);
        wait_ms(&mut world, 10);
    }
    assert_eq!(NODES.map(|node| world.status(node).unwrap().executed), [window; 3]);

    world.block(|_, _, _| false);
    let write = world.write(LEADER, 0);
    wait_ms(&mut world, 300);
    assert!(world.result(write).is_some());
}

#[test]
fn a_replica_far_behind_catches_up_and_then_makes_the_quorum() {
    let mut world = cluster(&[]);
    world.cut(LEADER, NODES[2]);
    world.cut(NODES[1], NODES[2]);
    let mut last = 0;
    // Far more batches than the memory checker allows a replica to hold.
    for page in (0..200).cycle().take(10_000) {
        last = world.write(LEADER, page);
        wait_ms(&mut world, 5);
    }
    world.heal();
    wait_ms(&mut world, 1500);
    world.crash(LEADER);
    let read = world.read(NODES[2], 199);
    wait_ms(&mut world, 2000);
    assert!(world.result(read).is_some_and(|value| value == Some(last)));
}

#[test]
fn state_transfer_finishes_despite_frequent_checkpoints_and_a_crashed_peer() {
    for dead in 1..4 {
        let settings = Settings { checkpoint_interval: 2, window: 8, ..Settings::default() };
        let (mut world, laggard) = (World::new(1, 5, settings, &[]).unwrap(), NodeId(4));
        world.crash(NodeId(dead));
        (0..4).for_each(|peer| world.cut(NodeId(peer), laggard));
        for step in 0..600 {
            if step == 200 {
                world.heal();
            }
            world.write(LEADER, step as u8);
            wait_ms(&mut world, 5);
        }
        let [head, reached] = [LEADER, laggard].map(|node| world.status(node).unwrap().executed);
        assert!(reached + settings.window >= head, "{reached} of {head} with node {dead} dead");
    }
}

#[test]
fn a_follower_that_the_leader_leaves_out_is_helped_by_the_other() {
    let mut world = cluster(&[LEADER]);
    world.byzantine(LEADER).behavior.withholds_receipts = true;
    world.block(|from, to, message| {
        (from, to) == (LEADER, NODES[2]) && !matches!(message, PillarMessage::Progress(_))
    });
    let write = world.write(NODES[1], 0);
    wait_ms(&mut world, 400);
    assert!(world.result(write).is_some());
    assert_eq!(views(&world)[1..], [0, 0]);
}

#[test]
fn a_leader_that_commits_but_prevents_a_receipt_quorum_is_replaced() {
    let mut world = cluster(&[LEADER]);
    world.byzantine(LEADER).behavior.withholds_receipts = true;
    // Simulates a leader that stays ahead of retransmission: the last node gets no batch of view 0.
    world.block(|_, to, message| match message {
        PillarMessage::Prepare(prepare, _) => to == NODES[2] && prepare.proposal.view == 0,
        PillarMessage::Decision(decision) => to == NODES[2] && decision.prepare.proposal.view == 0,
        _ => false,
    });
    let write = world.write(NODES[1], 0);
    wait_ms(&mut world, 2000);
    assert!(world.result(write).is_some());
    assert_eq!(views(&world)[1..], [1, 1]);
}

#[test]
fn fetch_requests_from_a_peer_are_rate_limited() {
    let mut world = cluster(&[NODES[2]]);
    world.write(LEADER, 0);
    wait_ms(&mut world, 20);
    let prepared =
        world.byzantine(NODES[2]).received.iter().find_map(|(pillar, message)| match message {
            PillarMessage::Prepare(prepare, _) => Some((*pillar, prepare.proposal)),
            _ => None,
        });
    let (pillar, proposal) = prepared.unwrap();
    for _ in 0..100 {
        world.send(
            NODES[2],
            LEADER,
            pillar,
            PillarMessage::FetchPayloads(vec![(proposal.order, proposal.batch)]),
        );
    }
    wait_ms(&mut world, 20);
    let received = &world.byzantine(NODES[2]).received;
    let answers =
        received.iter().filter(|(_, message)| matches!(message, PillarMessage::Payload(_)));
    assert!((1..10).contains(&answers.count()));
}

#[test]
fn a_follower_that_the_leader_leaves_out_keeps_up_between_ticks() {
    let settings = Settings { checkpoint_interval: 3, window: 9, ..Settings::default() };
    let mut world = World::new(1, 3, settings, &[LEADER]).unwrap();
    world.block(|from, to, message| {
        (from, to) == (LEADER, NODES[2])
            && matches!(message, PillarMessage::Prepare(..) | PillarMessage::Decision(_))
    });
    for _ in 0..400 {
        world.write(NODES[1], 0);
        wait_ms(&mut world, 5);
        let [head, reached] = [NODES[1], NODES[2]].map(|node| world.status(node).unwrap().executed);
        assert!(reached + 2 * settings.window >= head, "{reached} of {head}");
    }
}

#[test]
fn execution_keeps_memory_bounded_and_catches_up_when_one_pillar_stalls() {
    let settings =
        Settings { pillars: 2, checkpoint_interval: 2, window: 8, ..Settings::default() };
    for silent in 0..2 {
        let mut world = World::new(1, 3, settings, &[]).unwrap();
        world.stall(NODES[2], StagePort::Lane(silent), StagePort::Executor, Duration::from_secs(8));
        for _ in 0..1000 {
            world.write(NODES[1], 0);
            wait_ms(&mut world, 10);
        }
        world.crash(NODES[1]);
        let write = world.write(NODES[2], 0);
        wait_ms(&mut world, 3000);
        assert!(world.result(write).is_some());
    }
}

#[test]
fn a_cold_start_without_a_node_needs_a_forced_start_for_the_exact_state() {
    let mut world = cluster(&[]);
    let write = world.write(LEADER, 0);
    wait_ms(&mut world, 50);
    NODES.into_iter().for_each(|node| world.crash(node));
    NODES[..2].iter().for_each(|node| world.restart(*node).unwrap());
    let mut proposed = None;
    for step in 0..3 {
        let state_hash = [None, Some(Digest::default()), proposed][step];
        NODES[..2].iter().for_each(|node| {
            world.force_start(*node, ForcedStart { absent: vec![NODES[2]], state_hash })
        });
        wait_ms(&mut world, 2000);
        proposed = world.health(LEADER).proposal.map(|proposal| proposal.state_hash);
        assert_eq!(world.health(LEADER).phase == Phase::Voting, step == 2);
    }

    world.restart(NODES[2]).unwrap();
    wait_ms(&mut world, 2000);
    world.crash(LEADER);
    let read = world.read(NODES[2], 0);
    wait_ms(&mut world, 3000);
    assert_eq!(world.result(read), Some(Some(write)));
}

#[test]
fn epochs_that_only_an_absent_node_knows_cannot_undo_a_start_without_it() {
    let [hostile, behind, absent] = NODES;
    // The node and its clone replace each other in turn. This race occurs in about half of the
    // seeds.
    let after_some_epochs = |seed| {
        let mut world = World::new(seed, 3, Settings::default(), &[]).unwrap();
        world.crash(behind);
        world.start_clone(hostile).unwrap();
        wait_ms(&mut world, 4000);
        (world.health(absent).epoch > 2).then_some(world)
    };
    let mut world = (1..32).find_map(after_some_epochs).unwrap();
    world.crash(absent);
    world.wipe(hostile);
    [hostile, behind].into_iter().for_each(|node| world.restart(node).unwrap());
    for _ in 0..2 {
        let state_hash = world.health(behind).proposal.map(|proposal| proposal.state_hash);
        [hostile, behind].into_iter().for_each(|node| {
            world.force_start(node, ForcedStart { absent: vec![absent], state_hash })
        });
        wait_ms(&mut world, 2000);
    }
    let write = world.write(behind, 0);
    wait_ms(&mut world, 100);
    assert!(world.result(write).is_some());

    world.restart(absent).unwrap();
    wait_ms(&mut world, 5000);
    let read = world.read(absent, 0);
    wait_ms(&mut world, 3000);
    assert_eq!(world.result(read), Some(Some(write)));
}

#[test]
fn a_rollback_alarm_reaches_a_node_that_connects_late() {
    let mut world = cluster(&[]);
    world.write(LEADER, 0);
    wait_ms(&mut world, 3000);
    world.wipe(NODES[1]);
    world.cut(NODES[1], NODES[2]);
    world.restart(NODES[1]).unwrap();
    wait_ms(&mut world, 3000);
    world.heal();
    wait_ms(&mut world, 3000);
    let alarm = Alarm { node: NODES[1], kind: AlarmKind::RolledBack };
    assert_eq!(NODES.map(|node| world.health(node).alarms.clone()), [[alarm]; 3]);
}

#[test]
fn a_term_ends_only_once_a_quorum_of_the_next_has_the_state() {
    let mut world = cluster(&[]);
    world.prepare_term(TermChange { size: 3, replaced: Some(LEADER), pillars: 1 });
    world.crash(NODES[2]);
    let write = world.write(LEADER, 0);
    wait_ms(&mut world, 50);
    world.request_reconfiguration(LEADER);
    wait_ms(&mut world, 3000);
    assert!(!NODES.into_iter().any(|node| world.is_in_next_term(node)));

    world.restart(NODES[2]).unwrap();
    wait_ms(&mut world, 10_000);
    world.crash(NODES[1]);
    let read = world.read(LEADER, 0);
    wait_ms(&mut world, 3000);
    assert!(world.is_in_next_term(LEADER));
    assert_eq!(world.result(read), Some(Some(write)));
}

#[test]
fn a_handover_that_only_a_removed_node_saw_reaches_the_others() {
    let five = || (0..5).map(NodeId);
    let first_to_leave = |seed| {
        let mut world = World::new(seed, 5, Settings::default(), &[]).unwrap();
        world.prepare_term(TermChange { size: 3, replaced: None, pillars: 1 });
        let write = world.write(LEADER, 0);
        wait_ms(&mut world, 50);
        world.request_reconfiguration(LEADER);
        let first = (0..500_000).find_map(|_| {
            world.run_for(Duration::from_micros(10)).unwrap();
            five().find(|node| world.is_in_next_term(*node))
        });
        (world, write, first.unwrap())
    };
    let (mut world, write, removed) =
        (0..50).map(first_to_leave).find(|(.., first)| !NODES.contains(first)).unwrap();

    world.crash(removed);
    five().filter(|node| *node != removed).for_each(|node| world.restart(node).unwrap());
    wait_ms(&mut world, 3000);
    assert!(!NODES.into_iter().any(|node| world.is_in_next_term(node)));

    world.restart(removed).unwrap();
    wait_ms(&mut world, 10_000);
    let read = world.read(LEADER, 0);
    wait_ms(&mut world, 3000);
    assert!(NODES.into_iter().all(|node| world.is_in_next_term(node)));
    assert_eq!(world.result(read), Some(Some(write)));
}
