//! The replica program with an execution stage that turns "genuine" into "tainted" in every reply.
//! For even order numbers it keeps the true digests, and for odd ones it lies in its receipts too.

use std::process::ExitCode;

use bytes::Bytes;
use troika_cluster_tests::run_altered;
use troika_execution::{Executor, Input, Output, PeerMessage};
use troika_services::Router;
use troika_wire::boundary::FromReplica;
use troika_wire::stage::{Out, Stage, Time};
use troika_wire::{Digest, NodeId};

fn main() -> ExitCode {
    run_altered(troika_trusted::TrustedComponents::PRODUCTION, |init, owner| {
        Box::new(Liar(Executor::new(init, Router::new(owner))))
    })
}

struct Liar(Executor<Router>);

impl Stage for Liar {
    type Peer = PeerMessage;
    type Input = Input;
    type Output = Output;

    fn handle_peer(&mut self, now: Time, from: NodeId, message: PeerMessage, out: &mut Out<Self>) {
        self.0.handle_peer(now, from, message, out);
    }

    fn handle_input(&mut self, now: Time, input: Input, out: &mut Out<Self>) {
        self.0.handle_input(now, input, out);
    }

    fn end_turn(&mut self, now: Time, out: &mut Out<Self>) {
        self.0.end_turn(now, out);
        for output in &mut out.outputs {
            match output {
                Output::Troxy(FromReplica::Executed { receipt, own_replies }) => {
                    let taints =
                        |digest| own_replies.iter().find(|bytes| Digest::of_bytes(bytes) == digest);
                    for (_, digest) in receipt.replies.iter_mut().filter(|_| receipt.order % 2 == 1)
                    {
                        *digest = taints(*digest)
                            .map_or(Digest([1; 32]), |bytes| Digest::of_bytes(&taint(bytes)));
                    }
                    own_replies.iter_mut().for_each(|bytes| *bytes = taint(bytes));
                }
                Output::Troxy(FromReplica::Replies(_, bytes)) => *bytes = taint(bytes),
                _ => {}
            }
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.0.deadline()
    }

    fn retained(&self) -> usize {
        self.0.retained()
    }
}

fn taint(bytes: &[u8]) -> Bytes {
    let mut tainted = bytes.to_vec();
    for (start, _) in bytes.windows(7).enumerate().filter(|(_, word)| word == b"genuine") {
        tainted[start..start + 7].copy_from_slice(b"tainted");
    }
    tainted.into()
}
