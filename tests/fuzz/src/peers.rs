//! Fuzzes messages between nodes. The first byte selects the channel.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_simulator::{StagePort, World};
use troika_wire::codec::{decode, encode};
use troika_wire::{Epoch, NodeId, Protocol, Settings};

const FAULTY: NodeId = NodeId(2);

pub fn message(bytes: &[u8]) {
    decodable(bytes);
}

/// The message comes from a faulty node, and the others must go on correctly.
pub fn in_a_cluster(bytes: &[u8]) {
    let Some((protocol, port, message)) = decodable(bytes) else { return };
    let size = if protocol == Protocol::Hybster { 3 } else { 4 };
    let mut world = World::with_protocol(protocol, 1, size, Settings::default(), &[FAULTY])
        .expect("the cluster forms");
    let write = world.write(NodeId(1), 0);
    for node in [NodeId(0), NodeId(1)] {
        world.inject(FAULTY, node, port, message);
    }
    world.run_for(Duration::from_millis(50)).expect("no checker objects");
    assert_eq!(world.result(write), Some(Some(write)));
}

fn decodable(bytes: &[u8]) -> Option<(Protocol, StagePort, &[u8])> {
    let (channel, message) = bytes.split_first()?;
    let port = match channel % 5 {
        0 => round_trip::<troika_troxy::PeerMessage>(message).map(|()| StagePort::Troxy),
        1 => round_trip::<troika_execution::PeerMessage>(message).map(|()| StagePort::Executor),
        4 => {
            round_trip::<(Epoch, troika_broker::messages::BrokerMessage)>(message)?;
            return Some((Protocol::SplitBft, StagePort::Lane(0), message));
        }
        lane => round_trip::<(Epoch, troika_hybster::messages::PillarMessage)>(message)
            .map(|()| StagePort::Lane(lane - 2)),
    };
    Some((Protocol::Hybster, port?, message))
}

/// Replicas forward messages, so a re-encoded message must decode to the same value.
fn round_trip<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<()> {
    let passed_on = encode(&decode::<T>(bytes).ok()?);
    assert_eq!(encode(&decode::<T>(&passed_on).expect("it decodes again")), passed_on);
    Some(())
}
