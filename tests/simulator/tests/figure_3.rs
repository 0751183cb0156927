//! Figure 3 of the Hybster paper: the faulty R1 tries to hide a committed request from R2 across
//! several views. The circled numbers are the paper's.

#![cfg(test)]

mod common;

use troika_hybster::messages::{CheckpointProof, PillarMessage};
use troika_hybster::view_change::{
    ViewCertificate, ViewChange, ViewChangeBody, ViewChangePart, ViewStart,
};
use troika_simulator::World;
use troika_simulator::trinx_driver::TrinxDriver;
use troika_wire::{NodeId, Settings};

use self::common::wait_ms;

const R0: NodeId = NodeId(0);
const R1: NodeId = NodeId(1);
const R2: NodeId = NodeId(2);
const PAGE: u8 = 0;

#[test]
fn a_faulty_replica_cannot_hide_a_committed_request() {
    let settings =
        Settings { pillars: 1, checkpoint_interval: 50, window: 100, ..Settings::default() };
    let mut world = World::new(3, 3, settings, &[R1]).unwrap();

    // ① ② Request a gets order number 50, and the checkpoint there becomes stable.
    for _ in executed(&world, R0)..50 {
        world.write(R0, PAGE);
        wait_ms(&mut world, 20);
    }
    assert_eq!([executed(&world, R0), executed(&world, R2)], [50, 50]);

    // ③ R2 is cut off. R0 and R1 commit request b at 51, and its client is answered.
    world.block(|_, to, _| to == R2);
    let b = world.write(R0, PAGE);
    wait_ms(&mut world, 20);
    assert_eq!(world.result(b), Some(Some(b)));
    assert_eq!([executed(&world, R0), executed(&world, R2)], [51, 50]);
    let (prepare_b, batch_b) = last_received(&mut world, |message| match message {
        PillarMessage::Prepare(prepare, batch) => Some((*prepare, batch.clone())),
        _ => None,
    });

    // ④ R2 suspects R0. R1 turns faulty and does too, so R2 leaves view 0 without knowing of b.
    world.byzantine(R1).behavior.scripted = true;
    world.block(|from, to, _| [from, to] == [R0, R2] || [from, to] == [R2, R0]);
    suspect(&mut world, 0, R2);
    wait_ms(&mut world, 1500);
    let from_r2 = view_change_of(&mut world, R2, 1);
    let checkpoint: CheckpointProof = from_r2.body.checkpoint.clone();
    assert_eq!((checkpoint.order(), from_r2.body.prepares.len()), (50, 0));

    // R1's counter shows its vote for b, so its VIEW-CHANGE must include b. R1 sends it to nobody,
    // and puts it in a NEW-VIEW for view 1, which it also withholds.
    let silent =
        ViewChangeBody { author: R1, view: 1, checkpoint, prepares: vec![], proofs: vec![] };
    let forced = ViewChangeBody { prepares: vec![prepare_b], ..silent.clone() };
    let from_r1 = trinx_driver(&mut world).view_change(0, forced).unwrap();
    assert_eq!((from_r1.previous.view, from_r1.previous.order), (0, 51));
    let certificate = ViewCertificate { view: 1, view_changes: vec![from_r1, from_r2] };
    let proposals = certificate.proposals(&trinx_driver(&mut world).context, 0, 51);
    let new_view_1 = ViewChangePart::NewView(
        trinx_driver(&mut world).new_view(0, certificate, proposals).unwrap(),
    );

    // ⑤ R1 skips its counter ahead and sends a valid VIEW-CHANGE for view 3 without b. R2 does not
    // leave view 1 without a certificate for it, however long it waits.
    trinx_driver(&mut world).skip_counter(0, 2, 0);
    let cleaned =
        trinx_driver(&mut world).view_change(0, ViewChangeBody { view: 3, ..silent }).unwrap();
    world.send(R1, R2, 0, PillarMessage::Part(Box::new(ViewChangePart::ViewChange(cleaned))));
    wait_ms(&mut world, 30_000);
    assert_eq!(view(&world, R2), (1, false));

    // ⑥ R0 receives the suspicions and leaves view 0 too. Only its VIEW-CHANGE can tell R2 of b.
    world.block(|_, _, message| matches!(message, PillarMessage::Decision(_)));
    wait_ms(&mut world, 500);
    assert_eq!(view_change_of(&mut world, R0, 1).body.prepares, [prepare_b]);
    assert_eq!(executed(&world, R2), 50);

    // ⑦ R0 moves on to view 2 without R2 knowing. R1 gets R2 to enter view 1 instead.
    world.block(|from, to, _| [from, to] == [R0, R2] || [from, to] == [R2, R0]);
    suspect(&mut world, 1, R0);
    wait_ms(&mut world, 2000);
    assert_eq!([view(&world, R0), view(&world, R2)], [(2, false), (1, false)]);
    world.send(R1, R2, 0, PillarMessage::Part(Box::new(new_view_1.clone())));
    wait_ms(&mut world, 20);
    world.send(R1, R2, 0, PillarMessage::Payload(batch_b.clone()));
    let ack = trinx_driver(&mut world).ack(ViewStart { view: 1, base: 50 }).unwrap();
    world.send(R1, R2, 0, ack);
    wait_ms(&mut world, 20);
    assert_eq!(view(&world, R2), (1, true));

    // ⑧ R2 leaves view 1. Its PREPARE for b now belongs to view 1, and comes with that view's
    // proof.
    suspect(&mut world, 1, R2);
    wait_ms(&mut world, 20);
    let ViewChangeBody { prepares, proofs, .. } = view_change_of(&mut world, R2, 2).body;
    let carried = prepares[0].proposal;
    assert_eq!((carried.view, carried.order, carried.batch), (1, 51, batch_b.digest()));
    assert!(proofs[0].covers(&carried));

    // ⑨ R0 acknowledges the NEW-VIEW for view 1 although it has left that view.
    world.send(R1, R0, 0, PillarMessage::Part(Box::new(new_view_1)));
    wait_ms(&mut world, 20);
    let acknowledged = last_received(&mut world, |message| match message {
        PillarMessage::NewViewAck(start, by) if by.node == R0 => Some(start.view),
        _ => None,
    });
    assert_eq!(acknowledged, 1);

    // ⑩ R2 leads view 2 and proposes b at 51 again. Its own clients see b.
    world.block(|_, _, _| false);
    wait_ms(&mut world, 500);
    assert_eq!([view(&world, R0), view(&world, R2)], [(2, true), (2, true)]);
    let proposed = last_received(&mut world, |message| match message {
        PillarMessage::Part(part) => match &**part {
            ViewChangePart::NewView(new_view) => Some(new_view.prepares[0].proposal),
            _ => None,
        },
        _ => None,
    });
    assert_eq!((proposed.view, proposed.order, proposed.batch), (2, 51, batch_b.digest()));
    let read = world.read(R2, PAGE);
    wait_ms(&mut world, 100);
    assert_eq!(world.result(read), Some(Some(b)));
    world.check_history().unwrap();
}

/// Runs the simulation, with the checkers active throughout.
fn executed(world: &World, node: NodeId) -> u64 {
    world.status(node).map_or(0, |status| status.executed)
}

/// The replica's view, and whether it has entered it.
fn view(world: &World, node: NodeId) -> (u64, bool) {
    world
        .status(node)
        .map_or((0, false), |status| (status.ordering.view, status.ordering.established))
}

fn suspect(world: &mut World, view: u64, to: NodeId) {
    let suspicion = trinx_driver(world).suspicion(view).unwrap();
    world.send(R1, to, 0, suspicion);
}

fn last_received<T>(world: &mut World, pick: impl Fn(&PillarMessage) -> Option<T>) -> T {
    world.byzantine(R1).received.iter().rev().find_map(|(_, message)| pick(message)).unwrap()
}

fn view_change_of(world: &mut World, author: NodeId, view: u64) -> ViewChange {
    last_received(world, |message| match message {
        PillarMessage::Part(part) => match &**part {
            ViewChangePart::ViewChange(one)
                if (one.body.author, one.body.view) == (author, view) =>
            {
                Some(one.clone())
            }
            _ => None,
        },
        _ => None,
    })
}

fn trinx_driver(world: &mut World) -> &mut TrinxDriver {
    world.trinx_driver(R1).unwrap()
}
