//! The service-independent request and reply envelope, which is all that Troxy's core knows.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Digest, Tag};

/// The keyed hash of a client's token. Replicas compare these and never see a token.
pub type Credential = Tag;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub credential: Option<Credential>,
    pub operation: Bytes,
    pub idempotency_key: Option<Box<IdempotencyKey>>,
}

/// Makes a client's retry, through any node, get the first attempt's reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdempotencyKey {
    /// The digest of the client's key and credential.
    pub key: Digest,
    /// The digest of everything that the client sent.
    pub fingerprint: Digest,
}

impl Request {
    pub fn new(credential: Option<Credential>, operation: impl Into<Bytes>) -> Self {
        Self { credential, operation: operation.into(), idempotency_key: None }
    }

    /// An upper bound on its encoded size.
    pub fn size_bytes(&self) -> usize {
        let optional = usize::from(self.credential.is_some())
            + 2 * usize::from(self.idempotency_key.is_some());
        self.operation.len() + 8 + 33 * optional
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    pub body: Bytes,
    /// The keys read to produce the reply, missing ones included. Empty if it must not be cached.
    pub depends_on: Vec<KeyRange>,
    /// The request headers that the reply varies by, or [`Headers::ALL`].
    pub varies_by: Vec<String>,
    pub continuation: Option<Continuation>,
}

impl Reply {
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }
}

/// A request's headers, by lower-case name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Headers(pub BTreeMap<String, String>);

impl Headers {
    pub const ALL: &str = "*";

    /// Two requests have the same digest only if they agree in these headers, missing ones
    /// included.
    pub fn digest(&self, names: &[String]) -> Digest {
        match names.iter().any(|name| name == Self::ALL) {
            true => Digest::of("all headers", self),
            false => {
                let named = names.iter().map(|name| (name, self.0.get(name)));
                Digest::of("headers", &named.collect::<Vec<_>>())
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyRange {
    Key(Bytes),
    /// Includes `start` and excludes `end`.
    Span {
        start: Bytes,
        end: Bytes,
    },
}

impl KeyRange {
    pub fn start(&self) -> &Bytes {
        let (Self::Key(start) | Self::Span { start, .. }) = self;
        start
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        match self {
            Self::Key(one) => one == key,
            Self::Span { start, end } => &start[..] <= key && key < &end[..],
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.start().len() + if let Self::Span { end, .. } = self { end.len() } else { 0 }
    }
}

/// The operation that yields the next part of an answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Continuation {
    AtOnce(Bytes),
    /// To be sent once a key that the reply depends on is written. If it is empty, the gateway
    /// sends the same request again instead.
    WhenWritten(Bytes),
}

impl Continuation {
    pub fn operation(&self) -> &Bytes {
        let (Self::AtOnce(operation) | Self::WhenWritten(operation)) = self;
        operation
    }
}

/// The outcome of executing one request. A bundle's replies are an encoded list of these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RequestOutcome {
    Replied(Reply),
    /// The request has had no effect and never will under this bundle.
    Retry,
    /// The request's [`IdempotencyKey`] was already used for a different request.
    KeyReused,
}
