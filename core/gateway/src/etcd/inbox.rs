//! The messages in a request's body.

use bytes::BytesMut;
use futures_util::{Stream, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::call::Call;
use super::dialect::{Dialect, JSON_BYTES_MAX, Message, Screen};
use super::failure::Failure;
use super::room::{FREE_BYTES, Loan};

/// Room for a watch between two of the longest keys.
const STREAMED_BYTES_MAX: usize = 200 * 1024;

pub struct Inbox {
    pub screen: Screen,
    call: Call,
    dialect: Dialect,
    /// Nothing once it has ended.
    body: Option<Incoming>,
    buffer: BytesMut,
    loan: Loan,
    lent_bytes: usize,
}

impl Inbox {
    pub fn new(call: Call, dialect: Dialect, body: Incoming) -> Self {
        let (buffer, loan) = (BytesMut::new(), Loan::NONE_FREE);
        Self {
            screen: |_| Ok(()),
            call,
            dialect,
            body: Some(body),
            buffer,
            loan,
            lent_bytes: FREE_BYTES,
        }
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

    pub fn all<M: Message>(self) -> impl Stream<Item = Result<M, Failure>> {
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
        if self.buffer.len() > self.lent_bytes {
            if self.lent_bytes == FREE_BYTES {
                self.call.check_token().await?;
            }
            self.call.lend(&mut self.loan, self.buffer.len() - self.lent_bytes)?;
            self.lent_bytes = self.buffer.len();
        }
        let Some(body) = &mut self.body else { return Ok(false) };
        match body.frame().await.transpose().or(Err(Failure::malformed("it is cut short")))? {
            Some(frame) => self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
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
