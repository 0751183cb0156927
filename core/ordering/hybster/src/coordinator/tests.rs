use troika_wire::bundle::{Bundle, BundleId};
use troika_wire::{Incarnation, Membership, Protocol, Settings, Tag};

use super::*;

/// The tick at which a follower suspects the leader because a bundle is never executed.
fn suspicion_at(mut each_tick: impl FnMut(u64, &mut Coordinator)) -> Option<u64> {
    let (incarnation, me, out) = (Incarnation([0; 16]), NodeId(1), &mut Out::default());
    let members = Membership::new(0, vec![incarnation; 3], Default::default(), NodeId(0)).unwrap();
    let context = ReplicaContext {
        me,
        incarnation,
        members,
        settings: Settings::default(),
        protocol: Protocol::Hybster,
    };
    let mut follower = Coordinator::new(context, None, out);
    let id = BundleId { origin: me, incarnation, sequence: 0 };
    let bundle = Bundle::new(id, 0, 0, Default::default(), |_| Tag([0; 32]));
    follower.handle_input(ToOrdering::Submit(bundle), out);
    (1..1000).find(|tick| {
        each_tick(*tick, &mut follower);
        follower.record_activity(NodeId(0));
        follower.tick(out);
        follower
            .take_commands()
            .iter()
            .any(|(_, command)| matches!(command, PillarCommand::Suspect(_)))
    })
}

fn decide(follower: &mut Coordinator, order: OrderNumber) {
    let report =
        PillarReport::Decided { pillar: follower.context.pillar_of(order), below: order + 2 };
    follower.handle_report(report, &mut Out::default());
}

/// Simulates execution that always has a next batch and takes `ticks` ticks per batch.
fn executing(ticks: u64) -> impl FnMut(u64, &mut Coordinator) {
    move |tick, follower| {
        let executed = ToOrdering::Executed { order: tick / ticks, bundles: Vec::new() };
        follower.handle_input(executed, &mut Out::default());
        decide(follower, tick / ticks + 1);
    }
}

#[test]
fn local_execution_time_does_not_count_against_the_leader() {
    assert_eq!(suspicion_at(executing(3)), Some(9 * 3));
}

#[test]
fn a_censoring_leader_is_suspected_even_if_it_keeps_execution_busy() {
    assert_eq!(suspicion_at(|_, _| {}), Some(9));
    assert_eq!(suspicion_at(executing(1)), Some(9));
    assert_eq!(suspicion_at(|_, follower| decide(follower, 2)), Some(9), "after a gap");
    // A request expires at tick 40.
    for ticks in [4, 5, 7] {
        assert_eq!(suspicion_at(executing(ticks)), Some(9 + 20));
    }
    assert_eq!(
        suspicion_at(executing(15)),
        Some(4 * 15),
        "once later batches have overtaken the bundle"
    );
    assert_eq!(suspicion_at(executing(1000)), Some(9 + 64));
}
