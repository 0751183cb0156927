//! The replica components that a test or benchmark program can replace.

use troika_execution::{Executor, ExecutorInit, Input, Output, PeerMessage};
use troika_services::Router;
use troika_wire::envelope::Credential;
use troika_wire::stage::Stage;

pub trait ExecutionStage:
    Stage<Peer = PeerMessage, Input = Input, Output = Output> + 'static
{
}

impl<S> ExecutionStage for S where
    S: Stage<Peer = PeerMessage, Input = Input, Output = Output> + 'static
{
}

pub struct ReplicaComponents<E> {
    /// Creates the execution stage. The second argument is the owner's credential.
    pub execution: fn(ExecutorInit, Credential) -> E,
}

impl ReplicaComponents<Executor<Router>> {
    pub fn production() -> Self {
        Self { execution: |origin, owner| Executor::new(origin, Router::new(owner)) }
    }
}
