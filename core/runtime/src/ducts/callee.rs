//! Something that a stage asks, whether it is in the same program or beyond a duct.

use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_wire::stage::Weigh;

use super::End;
use crate::{Mailbox, Outlet, spawn_vital};

pub enum Callee<Q, A> {
    /// It answers on the caller's thread.
    Here(Box<dyn FnMut(Q) -> A + Send>),
    Beyond(End),
}

/// A question that waits for the duct. The caller's window bounds how many there are.
#[derive(Serialize)]
struct Waiting<Q>(Q);

impl<Q> Weigh for Waiting<Q> {
    fn payload_bytes(&self) -> usize {
        0
    }
}

impl<Q: Serialize + 'static, A: DeserializeOwned + 'static> Callee<Q, A> {
    /// Returns the way to ask from this thread. What is not answered at once goes to `answers`.
    pub fn open(self, answers: Outlet<A>) -> Box<dyn FnMut(Q) -> Option<A>> {
        let end = match self {
            Self::Here(mut answer) => return Box::new(move |question| Some(answer(question))),
            Self::Beyond(end) => end,
        };
        let (questions, wakes) = (Mailbox::default(), vec![answers.gauge.clone()]);
        let outbox = questions.clone();
        spawn_vital(async move {
            end.open().await?.carry(outbox, wakes, Vec::new(), |answer| answers.post(answer)).await
        });
        Box::new(move |question| {
            questions.post(Waiting(question));
            questions.gauge().ring();
            None
        })
    }
}
