//! Records every byte that reaches ordering, to check whether clients' writes are visible there.

use bytes::Bytes;
use troika_wire::codec::encode_into;
use troika_wire::ordering::LaneInput;

use crate::node::{LocalMessage, NodeInput, StagePort};

#[derive(Default)]
pub struct TrafficRecorder {
    recorded: Vec<u8>,
    writes: Vec<Bytes>,
}

impl TrafficRecorder {
    pub(crate) fn record_write(&mut self, operation: Bytes) {
        self.writes.push(operation);
    }

    pub(crate) fn record(&mut self, port: StagePort, node_input: &NodeInput) {
        match node_input {
            _ if !matches!(port, StagePort::Lane(_) | StagePort::Trinx(_)) => {}
            NodeInput::Packet(_, packet) => self.recorded.extend(packet.port_and_bytes().1),
            NodeInput::Local(LocalMessage::Lane(_, LaneInput::Node(input))) => {
                encode_into(input, &mut self.recorded)
            }
            NodeInput::Local(LocalMessage::Compartments(calls)) => {
                encode_into(calls, &mut self.recorded)
            }
            NodeInput::Local(LocalMessage::Votes(answers)) => {
                encode_into(answers, &mut self.recorded)
            }
            _ => {}
        }
    }

    /// The number of writes of which 16 consecutive bytes appear in the recording.
    pub fn writes_seen(&self) -> usize {
        let is_recorded =
            |piece: &[u8]| self.recorded.windows(piece.len()).any(|there| there == piece);
        self.writes.iter().filter(|write| write.chunks_exact(16).any(is_recorded)).count()
    }
}
