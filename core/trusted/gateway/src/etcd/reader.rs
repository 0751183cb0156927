//! Reads the messages in a request's body.

use bytes::BytesMut;
use futures_util::{Stream, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::error::{EtcdError, Result};
use super::framing::{EtcdMessage, Framing, JSON_BYTES_MAX, Precheck};
use crate::http::SHORT_BYTES;
use crate::node::Caller;
use crate::request::body::grow;

/// Room for a watch between two of the longest keys.
const STREAMED_BYTES_MAX: usize = 200 * 1024;

pub struct MessageReader {
    pub precheck: Precheck,
    caller: Caller,
    framing: Framing,
    /// `None` once the body has ended.
    body: Option<Incoming>,
    buffer: BytesMut,
    has_checked_token: bool,
}

impl MessageReader {
    pub fn new(caller: Caller, framing: Framing, body: Incoming) -> Self {
        let (body, buffer) = (Some(body), BytesMut::new());
        Self { precheck: |_| Ok(()), caller, framing, body, buffer, has_checked_token: false }
    }

    /// Reads the single message of a unary call.
    pub async fn read_one<M: EtcdMessage>(&mut self) -> Result<M> {
        let idle_timeout = self.caller.node.clients.idle_timeout();
        let read = async {
            // JSON has no length prefix, so read it all first instead of parsing again after each
            // frame.
            while self.framing == Framing::Json
                && self.buffer.len() <= JSON_BYTES_MAX
                && self.read().await?
            {}
            self.next(JSON_BYTES_MAX).await
        };
        let message =
            timeout(idle_timeout, read).await.or(Err(EtcdError::malformed("it has stalled")))??;
        let empty = (self.framing == Framing::Json).then(M::default);
        message.or(empty).ok_or_else(|| EtcdError::malformed("it has no message"))
    }

    /// Reads the messages of a streaming call. The caller must have checked the token.
    pub fn into_stream<M: EtcdMessage>(mut self) -> impl Stream<Item = Result<M>> {
        self.has_checked_token = true;
        stream::try_unfold(self, async |mut reader| {
            Ok(reader.next(STREAMED_BYTES_MAX).await?.map(|one| (one, reader)))
        })
    }

    async fn next<M: EtcdMessage>(&mut self, bytes_max: usize) -> Result<Option<M>> {
        loop {
            let allowed = if self.has_checked_token { bytes_max } else { SHORT_BYTES };
            let decoded = self.framing.decode_next(&mut self.buffer, self.precheck, allowed);
            if matches!(&decoded, Err(error) if *error == EtcdError::TOO_LARGE)
                && allowed < bytes_max
            {
                self.check_token().await?;
            } else if let Some(message) = decoded? {
                return Ok(Some(message));
            } else if self.buffer.len() > bytes_max {
                return Err(EtcdError::TOO_LARGE);
            } else if !self.read().await? {
                let is_whole = self.buffer.trim_ascii().is_empty();
                return is_whole
                    .then_some(None)
                    .ok_or_else(|| EtcdError::malformed("it is cut short"));
            }
        }
    }

    /// Only a client with a token may make this node hold a long message.
    async fn check_token(&mut self) -> Result<()> {
        Box::pin(self.caller.check_token()).await?;
        self.has_checked_token = true;
        Ok(())
    }

    /// Returns whether there may be more.
    async fn read(&mut self) -> Result<bool> {
        if self.buffer.len() > SHORT_BYTES && !self.has_checked_token {
            self.check_token().await?;
        }
        let Some(body) = &mut self.body else { return Ok(false) };
        match body.frame().await.transpose().or(Err(EtcdError::malformed("it is cut short")))? {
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

impl Drop for MessageReader {
    fn drop(&mut self) {
        self.body.take().into_iter().for_each(crate::request::body::discard_rest);
    }
}
