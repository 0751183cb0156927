//! The messages in a request's body.

use bytes::BytesMut;
use futures_util::{Stream, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::call::Call;
use super::dialect::{Dialect, JSON_BYTES_MAX, Message, Screen};
use super::failure::Failure;
use crate::body::{SHORT_BYTES, grow};

/// Room for a watch between two of the longest keys.
const STREAMED_BYTES_MAX: usize = 200 * 1024;

pub struct Inbox {
    pub screen: Screen,
    call: Call,
    dialect: Dialect,
    /// Nothing once it has ended.
    body: Option<Incoming>,
    buffer: BytesMut,
    has_checked_token: bool,
}

impl Inbox {
    pub fn new(call: Call, dialect: Dialect, body: Incoming) -> Self {
        let (body, buffer) = (Some(body), BytesMut::new());
        Self { screen: |_| Ok(()), call, dialect, body, buffer, has_checked_token: false }
    }

    /// Of a call that takes one message.
    pub async fn only<M: Message>(&mut self) -> Result<M, Failure> {
        let patience = self.call.node.clients.idle_timeout();
        let read = async {
            // JSON does not say how long it is, and would be parsed again with each piece.
            while self.dialect == Dialect::Json
                && self.buffer.len() <= JSON_BYTES_MAX
                && self.read().await?
            {}
            self.next(JSON_BYTES_MAX).await
        };
        let message =
            timeout(patience, read).await.or(Err(Failure::malformed("it has stalled")))??;
        let empty = (self.dialect == Dialect::Json).then(M::default);
        message.or(empty).ok_or_else(|| Failure::malformed("it has no message"))
    }

    /// Of a stream, whose token has been checked.
    pub fn all<M: Message>(mut self) -> impl Stream<Item = Result<M, Failure>> {
        self.has_checked_token = true;
        stream::try_unfold(self, async |mut inbox| {
            Ok(inbox.next(STREAMED_BYTES_MAX).await?.map(|one| (one, inbox)))
        })
    }

    async fn next<M: Message>(&mut self, bytes_max: usize) -> Result<Option<M>, Failure> {
        loop {
            if let Some(message) = self.dialect.take(&mut self.buffer, self.screen)? {
                return Ok(Some(message));
            } else if self.buffer.len() > bytes_max {
                return Err(Failure::TOO_LARGE);
            } else if !self.read().await? {
                let is_whole = self.buffer.trim_ascii().is_empty();
                return if is_whole {
                    Ok(None)
                } else {
                    Err(Failure::malformed("it is cut short"))
                };
            }
        }
    }

    /// Returns whether there may be more. No stranger gets to fill the buffer.
    async fn read(&mut self) -> Result<bool, Failure> {
        if self.buffer.len() > SHORT_BYTES && !self.has_checked_token {
            Box::pin(self.call.check_token()).await?;
            self.has_checked_token = true;
        }
        let Some(body) = &mut self.body else { return Ok(false) };
        match body.frame().await.transpose().or(Err(Failure::malformed("it is cut short")))? {
            Some(frame) => {
                let data = frame.into_data().unwrap_or_default();
                grow(&mut self.buffer, data.len())?;
                self.buffer.extend_from_slice(&data);
            }
            None => self.body = None,
        }
        Ok(self.body.is_some())
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.body.take().into_iter().for_each(crate::body::discard_rest);
    }
}
