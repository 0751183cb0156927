//! The parts of a node that a test or a benchmark may replace, in a program of its own.

use std::time::{SystemTime, UNIX_EPOCH};

use troika_execution::{self as execution, Executor, Origin};
use troika_services::Site;
use troika_wire::bundle::UnixMs;
use troika_wire::envelope::Credential;
use troika_wire::stage::Stage;

use crate::front::{self, Front};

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
    pub front: Front,
    pub clock: fn() -> UnixMs,
}

impl Parts<Executor<Site>> {
    pub fn production() -> Self {
        Self {
            execution: |origin, owner| Executor::new(origin, Site::new(owner)),
            front: front::https,
            clock: || {
                SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
                    as UnixMs
            },
        }
    }
}

impl<E> Parts<E> {
    pub fn with_execution<F>(self, execution: fn(Origin, Credential) -> F) -> Parts<F> {
        Parts { execution, front: self.front, clock: self.clock }
    }
}
