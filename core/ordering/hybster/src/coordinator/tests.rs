use troika_wire::bundle::{Bundle, BundleId};
use troika_wire::{Incarnation, Membership, Protocol, Settings, Tag};

use super::*;

/// The tick at which a follower blames the leader for a bundle that is never executed.
fn suspicion_at(mut each_tick: impl FnMut(u64, &mut Coordinator)) -> Option<u64> {
    let (incarnation, me, out) = (Incarnation([0; 16]), NodeId(1), &mut Out::default());
    let members = Membership::new(0, vec![incarnation; 3], Default::default(), NodeId(0)).unwrap();
    let seat = ReplicaContext {
        me,
        incarnation,
        members,
        settings: Settings::default(),
        protocol: Protocol::Hybster,
    };
    let mut follower = Coordinator::new(seat, None, out);
    let id = BundleId { origin: me, incarnation, sequence: 0 };
    let bundle = Bundle::new(id, 0, 0, Default::default(), |_| Tag([0; 32]));
    follower.handle_input(ToOrdering::Submit(bundle), out);
    (1..1000).find(|tick| {
        each_tick(*tick, &mut follower);
        follower.heard_from(NodeId(0));
        follower.tick(out);
        follower.take_commands().iter().any(|(_, command)| matches!(command, Command::Suspect(_)))
    })
}

fn decide(follower: &mut Coordinator, order: OrderNumber) {
    let report = Report::Decided { pillar: follower.seat.pillar_of(order), below: order + 2 };
    follower.handle_report(report, &mut Out::default());
}

/// Execution always has its next batch, and takes so many ticks for each.
fn executing(ticks: u64) -> impl FnMut(u64, &mut Coordinator) {
    move |tick, follower| {
        let executed = ToOrdering::Executed { order: tick / ticks, bundles: Vec::new() };
        follower.handle_input(executed, &mut Out::default());
        decide(follower, tick / ticks + 1);
    }
}

#[test]
fn the_leader_is_not_blamed_for_the_time_that_a_batch_takes_here() {
    assert_eq!(suspicion_at(executing(3)), Some(9 * 3));
}

#[test]
fn a_leader_that_censors_is_blamed_however_it_keeps_execution_busy() {
    assert_eq!(suspicion_at(|_, _| {}), Some(9));
    assert_eq!(suspicion_at(executing(1)), Some(9));
    assert_eq!(suspicion_at(|_, follower| decide(follower, 2)), Some(9), "after a gap");
    // A request expires at tick 40.
    for ticks in [4, 5, 7] {
        assert_eq!(suspicion_at(executing(ticks)), Some(9 + 20));
    }
    assert_eq!(suspicion_at(executing(15)), Some(4 * 15), "once it is passed over");
    assert_eq!(suspicion_at(executing(1000)), Some(9 + 64));
}
