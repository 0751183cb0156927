//! Synchronous calls from a stage to a service in the same program or across a local channel.
//!
//! The caller blocks for the response. That takes microseconds, far less than a trip through the
//! event loops of both threads.

use anyhow::Context;
use bytes::BytesMut;
use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_runtime::channels::{BROKEN, ChannelEnd, MESSAGE_BYTES_MAX};
use troika_runtime::{frames, or_exit};

pub enum Callee<Q, A> {
    /// Runs on the caller's thread.
    InProcess(Box<dyn FnMut(Q) -> A + Send>),
    Remote(ChannelEnd),
}

impl<Q: Serialize + 'static, A: DeserializeOwned + 'static> Callee<Q, A> {
    /// Returns a function that makes calls from this thread. If the channel breaks, the process
    /// exits.
    pub async fn open(self) -> anyhow::Result<Box<dyn FnMut(Q) -> A>> {
        let mut connection = match self {
            Self::InProcess(handle) => return Ok(handle),
            Self::Remote(end) => end.open().await?.into_blocking()?,
        };
        let (mut requests, mut responses) = (Vec::new(), BytesMut::new());
        Ok(Box::new(move |request| {
            frames::append(&request, MESSAGE_BYTES_MAX, &mut requests);
            let call = async {
                anyhow::ensure!(!requests.is_empty(), "a request is too large");
                frames::flush(&mut connection, &mut requests).await?;
                loop {
                    frames::read_more(&mut connection, &mut responses).await?;
                    if let Some(response) = frames::take(&mut responses, MESSAGE_BYTES_MAX)? {
                        return Ok(response);
                    }
                }
            };
            let response = call.now_or_never().context("the socket is not in blocking mode");
            or_exit(response.flatten().context(BROKEN))
        }))
    }
}
