//! Decides which stage gets each message from Troxy, for the programs and the simulator alike. The
//! lanes and execution need no such function, because each variant of their outputs is already a
//! destination.

use troika_execution as execution;
use troika_wire::boundary::ToReplica;
use troika_wire::ordering::ToOrdering;

pub enum TroxyRoute {
    Ordering(ToOrdering),
    Executor(execution::Input),
}

#[inline]
pub fn from_troxy(message: ToReplica) -> TroxyRoute {
    use TroxyRoute::{Executor, Ordering};
    match message {
        ToReplica::Submit(bundle) => Ordering(ToOrdering::Submit(bundle)),
        ToReplica::TransferLeadership(epoch, view) => {
            Ordering(ToOrdering::TransferLeadership(epoch, view))
        }
        ToReplica::FindReplies(wanted) => Executor(execution::Input::FindReplies(wanted)),
        ToReplica::ForceStart(forced_start) => Executor(execution::Input::ForceStart(forced_start)),
        ToReplica::Signed(start, signature) => Executor(execution::Input::Signed(start, signature)),
    }
}
