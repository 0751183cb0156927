//! The part of a replica that a test or a benchmark may replace, in a program of its own.

use troika_execution::{self as execution, Executor, Origin};
use troika_services::Site;
use troika_wire::envelope::Credential;
use troika_wire::stage::Stage;

pub trait Execution:
    Stage<Peer = execution::PeerMessage, Input = execution::Input, Output = execution::Output> + 'static
{
}

impl<S> Execution for S where
    S: Stage<Peer = execution::PeerMessage, Input = execution::Input, Output = execution::Output>
        + 'static
{
}

pub struct Parts<E> {
    /// Also takes the owner's credential.
    pub execution: fn(Origin, Credential) -> E,
}

impl Parts<Executor<Site>> {
    pub fn production() -> Self {
        Self { execution: |origin, owner| Executor::new(origin, Site::new(owner)) }
    }
}
