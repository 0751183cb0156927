//! Synchronous calls from a stage to a service in the same program or across a local channel.
//!
//! The caller blocks for the response. That takes microseconds, far less than a trip through the
//! event loops of both threads.

use anyhow::Context;
use bytes::BytesMut;
use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{BROKEN, ChannelEnd, LocalChannel, MESSAGE_BYTES_MAX, read_some, write_all};
use crate::frames;
use crate::thread::or_exit;

pub enum Callee<Q, A> {
    /// Runs on the caller's thread.
    InProcess(Box<dyn FnMut(Q) -> A + Send>),
    Remote(ChannelEnd),
}

impl<Q: Serialize + 'static, A: DeserializeOwned + 'static> Callee<Q, A> {
    /// Returns a function that makes calls from this thread. If the channel breaks, the process
    /// exits.
    pub async fn open(self) -> anyhow::Result<Box<dyn FnMut(Q) -> A>> {
        let LocalChannel(mut connection, bytes_max) = match self {
            Self::InProcess(answer) => return Ok(answer),
            Self::Remote(end) => end.open().await?,
        };
        connection.get_mut().set_blocking()?;
        let (mut requests, mut responses) = (Vec::new(), BytesMut::new());
        Ok(Box::new(move |request| {
            frames::append(&request, MESSAGE_BYTES_MAX, &mut requests);
            let call = async {
                anyhow::ensure!(!requests.is_empty(), "a request is too large");
                write_all(&mut connection, &mut requests).await?;
                let mut answer = None;
                loop {
                    read_some(&mut connection, &mut responses, bytes_max, |one| answer = Some(one))
                        .await?;
                    if let Some(answer) = answer {
                        return Ok(answer);
                    }
                }
            };
            let answer = call.now_or_never().context("the socket is not in blocking mode");
            or_exit(answer.flatten().context(BROKEN))
        }))
    }
}
