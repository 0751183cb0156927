//! Decides which stage gets each output of Troxy and of a lane, and as which input. The programs and
//! the simulator both call these functions, and differ only in how they queue the result.
//! Execution needs no function, because each variant of its output is already a destination.

use troika_execution as execution;
use troika_wire::boundary::{FromReplica, ToReplica};
use troika_wire::ordering::{LaneInput, LaneOutput, ToOrdering};

pub enum TroxyRoute {
    Ordering(ToOrdering),
    Executor(execution::Input),
}

pub enum LaneRoute<LaneMessage, TrustedRequest, TrustedResponse> {
    Executor(execution::Input),
    Troxy(FromReplica),
    Lane(u8, LaneInput<LaneMessage, TrustedResponse>),
    /// To the lane's TrInX instance, or to Preparation and Confirmation.
    Signer(Vec<TrustedRequest>),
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

#[inline]
pub fn from_lane<M, Q, A>(output: LaneOutput<M, Q>) -> LaneRoute<M, Q, A> {
    match output {
        LaneOutput::Execution(epoch, message) => {
            LaneRoute::Executor(execution::Input::Ordering(epoch, message))
        }
        LaneOutput::Status(status) => LaneRoute::Troxy(FromReplica::Status(status)),
        LaneOutput::Pillar(status) => LaneRoute::Troxy(FromReplica::Pillar(status)),
        LaneOutput::Lane(other, message) => LaneRoute::Lane(other, LaneInput::Lane(message)),
        LaneOutput::Trusted(calls) => LaneRoute::Signer(calls),
    }
}
