//! Records every byte that reaches ordering, to look for the clients' writes in it.

use bytes::Bytes;
use troika_wire::codec::encode_into;
use troika_wire::ordering::LaneInput;

use crate::node::{Local, Port, Stimulus};

#[derive(Default)]
pub struct Wiretap {
    tape: Vec<u8>,
    writes: Vec<Bytes>,
}

impl Wiretap {
    pub(crate) fn note_write(&mut self, operation: Bytes) {
        self.writes.push(operation);
    }

    pub(crate) fn record(&mut self, port: Port, stimulus: &Stimulus) {
        match stimulus {
            _ if !matches!(port, Port::Lane(_) | Port::Trinx(_)) => {}
            Stimulus::Packet(_, packet) => self.tape.extend(packet.port_and_bytes().1),
            Stimulus::Local(Local::Lane(_, LaneInput::Node(input))) => {
                encode_into(input, &mut self.tape)
            }
            Stimulus::Local(Local::Compartments(calls)) => encode_into(calls, &mut self.tape),
            Stimulus::Local(Local::Votes(answers)) => encode_into(answers, &mut self.tape),
            _ => {}
        }
    }

    /// How many of the writes have 16 bytes in a row on the tape.
    pub fn writes_seen(&self) -> usize {
        let is_taped = |piece: &[u8]| self.tape.windows(piece.len()).any(|there| there == piece);
        self.writes.iter().filter(|write| write.chunks_exact(16).any(is_taped)).count()
    }
}
