//! What one node sends another. The first byte picks the channel.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_simulator::{Port, World};
use troika_wire::codec::{decode, encode};
use troika_wire::{Epoch, NodeId, Settings};

const FAULTY: NodeId = NodeId(2);

pub fn message(bytes: &[u8]) {
    decodable(bytes);
}

/// The message comes from a faulty node, and the others must go on correctly.
pub fn in_a_cluster(bytes: &[u8]) {
    let Some((port, message)) = decodable(bytes) else { return };
    let mut world = World::new(1, 3, Settings::default(), &[FAULTY]).expect("the cluster forms");
    let write = world.write(NodeId(1), 0);
    for node in [NodeId(0), NodeId(1)] {
        world.inject(FAULTY, node, port, message);
    }
    world.run_for(Duration::from_millis(50)).expect("no checker objects");
    assert_eq!(world.result(write), Some(Some(write)));
}

fn decodable(bytes: &[u8]) -> Option<(Port, &[u8])> {
    let (channel, message) = bytes.split_first()?;
    let port = match channel % 4 {
        0 => round_trip::<troika_troxy::PeerMessage>(message).map(|()| Port::Troxy),
        1 => round_trip::<troika_execution::PeerMessage>(message).map(|()| Port::Executor),
        lane => round_trip::<(Epoch, troika_hybster::messages::Message)>(message)
            .map(|()| Port::Lane(lane - 2)),
    };
    Some((port?, message))
}

/// Replicas pass messages on, so what one decodes the next must decode alike.
fn round_trip<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<()> {
    let passed_on = encode(&decode::<T>(bytes).ok()?);
    assert_eq!(encode(&decode::<T>(&passed_on).expect("it decodes again")), passed_on);
    Some(())
}
