//! Something that a stage asks, whether it is in the same program or beyond a duct.
//!
//! The caller waits for the answer. That takes microseconds, and to wait costs far less than a trip
//! through the event loops of both threads.

use anyhow::Context;
use bytes::BytesMut;
use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{BROKEN, End, LocalChannel, MESSAGE_BYTES_MAX, read_some, write_all};
use crate::frames;
use crate::thread::or_exit;

pub enum Callee<Q, A> {
    /// It answers on the caller's thread.
    Here(Box<dyn FnMut(Q) -> A + Send>),
    Beyond(End),
}

impl<Q: Serialize + 'static, A: DeserializeOwned + 'static> Callee<Q, A> {
    /// Returns the way to ask from this thread. If the duct breaks, the process exits.
    pub async fn open(self) -> anyhow::Result<Box<dyn FnMut(Q) -> A>> {
        let LocalChannel(mut connection, bytes_max) = match self {
            Self::Here(answer) => return Ok(answer),
            Self::Beyond(end) => end.open().await?,
        };
        connection.get_mut().block()?;
        let (mut questions, mut answers) = (Vec::new(), BytesMut::new());
        Ok(Box::new(move |question| {
            frames::append(&question, MESSAGE_BYTES_MAX, &mut questions);
            let call = async {
                anyhow::ensure!(!questions.is_empty(), "a question is too large");
                write_all(&mut connection, &mut questions).await?;
                let mut answer = None;
                loop {
                    read_some(&mut connection, &mut answers, bytes_max, |one| answer = Some(one))
                        .await?;
                    if let Some(answer) = answer {
                        return Ok(answer);
                    }
                }
            };
            or_exit(call.now_or_never().context("it does not block").flatten().context(BROKEN))
        }))
    }
}
