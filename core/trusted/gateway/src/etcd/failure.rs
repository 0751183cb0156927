//! Errors, with etcd's codes and texts. Clients match on both.

use std::borrow::Cow;

use hyper::StatusCode;
use troika_https::budget::Exhausted;
use troika_operations::kv::Refusal;

use crate::problem::Problem;

/// gRPC's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidArgument = 3,
    NotFound = 5,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    OutOfRange = 11,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    Unauthenticated = 16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Refused(Refusal),
    Other(Code, Cow<'static, str>),
}

impl Failure {
    pub const EMPTY_KEY: Self = Self::invalid("etcdserver: key is not provided");
    pub const LONG_KEY: Self = Self::invalid("troika: a key can have at most 64 KiB");
    pub const VALUE_PROVIDED: Self = Self::invalid("etcdserver: value is provided");
    pub const LEASE_PROVIDED: Self = Self::invalid("etcdserver: lease is provided");
    pub const TOO_MANY_OPERATIONS: Self =
        Self::invalid("etcdserver: too many operations in txn request");
    pub const DUPLICATE_KEY: Self = Self::invalid("etcdserver: duplicate key given in txn request");
    pub const INVALID_SORT: Self = Self::invalid("etcdserver: invalid sort option");
    pub const TOO_LARGE: Self = Self::invalid("etcdserver: request is too large");
    pub const WRONG_PASSWORD: Self =
        Self::invalid("etcdserver: authentication failed, invalid user ID or password");
    pub const LONG_LEASE: Self = Self::new(Code::OutOfRange, "etcdserver: too large lease TTL");
    pub const NO_LEADER: Self = Self::new(Code::Unavailable, "etcdserver: no leader");
    pub const TIMED_OUT: Self = Self::new(Code::Unavailable, "etcdserver: request timed out");
    pub const OVERLOADED: Self =
        Self::new(Code::ResourceExhausted, "etcdserver: too many requests");
    pub const UNEXPECTED: Self =
        Self::new(Code::Internal, "troika: the replicas agreed on an answer that does not fit");

    pub const fn new(code: Code, text: &'static str) -> Self {
        Self::Other(code, Cow::Borrowed(text))
    }

    pub const fn invalid(text: &'static str) -> Self {
        Self::new(Code::InvalidArgument, text)
    }

    pub fn malformed(why: impl std::fmt::Display) -> Self {
        Self::Other(Code::InvalidArgument, format!("troika: malformed request: {why}").into())
    }

    pub fn unimplemented(what: &str) -> Self {
        Self::Other(Code::Unimplemented, format!("troika: {what} is not implemented").into())
    }

    /// With a code that has etcd's clients try again, if it is a want of memory or of a turn.
    pub fn retryable(self) -> Self {
        match self {
            Self::Other(Code::ResourceExhausted, why) => Self::Other(Code::Unavailable, why),
            failure => failure,
        }
    }

    pub fn code(&self) -> Code {
        self.parts().0
    }

    pub fn text(&self) -> &str {
        self.parts().1
    }

    /// As the JSON gateway has it.
    pub fn status(&self) -> StatusCode {
        match self.code() {
            Code::InvalidArgument | Code::OutOfRange => StatusCode::BAD_REQUEST,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::FailedPrecondition => StatusCode::PRECONDITION_FAILED,
            Code::Aborted => StatusCode::CONFLICT,
            Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        }
    }

    /// For the metrics. An overloaded or full cluster is not its client's fault, as 429 would say.
    pub fn counted_status(&self) -> StatusCode {
        match self.code() {
            Code::ResourceExhausted => StatusCode::SERVICE_UNAVAILABLE,
            _ => self.status(),
        }
    }

    fn parts(&self) -> (Code, &str) {
        let refusal = match self {
            Self::Other(code, text) => return (*code, text),
            Self::Refused(refusal) => refusal,
        };
        match refusal {
            Refusal::NoToken => (Code::InvalidArgument, "etcdserver: user name is empty"),
            Refusal::UnknownToken => (Code::Unauthenticated, "etcdserver: invalid auth token"),
            Refusal::Forbidden => (Code::PermissionDenied, "etcdserver: permission denied"),
            Refusal::Compacted(_) => {
                (Code::OutOfRange, "etcdserver: mvcc: required revision has been compacted")
            }
            Refusal::FutureRevision => {
                (Code::OutOfRange, "etcdserver: mvcc: required revision is a future revision")
            }
            Refusal::NoSuchKey => (Code::InvalidArgument, "etcdserver: key not found"),
            Refusal::NoSuchLease => (Code::NotFound, "etcdserver: requested lease not found"),
            Refusal::LeaseExists => (Code::FailedPrecondition, "etcdserver: lease already exists"),
            Refusal::Full => (Code::ResourceExhausted, "etcdserver: mvcc: database space exceeded"),
            Refusal::TooCostly => (
                Code::InvalidArgument,
                "troika: one request cannot compare, copy or delete so much",
            ),
            Refusal::Expired => (Code::Unavailable, "etcdserver: request timed out"),
            Refusal::Locked(_) => (
                Code::Aborted,
                "troika: a transaction holds a lock on the key, and nothing was written",
            ),
            Refusal::Malformed => (Code::Internal, "troika: the replicas cannot read the request"),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Exhausted> for Failure {
    fn from(limit: Exhausted) -> Self {
        let why = format!("troika: this node has {limit}; ask for less at once");
        Self::Other(Code::ResourceExhausted, why.into())
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        match problem.0 {
            _ if problem == Problem::OVERLOADED => Self::OVERLOADED,
            StatusCode::SERVICE_UNAVAILABLE => Self::TIMED_OUT,
            StatusCode::UNAUTHORIZED => Refusal::UnknownToken.into(),
            StatusCode::FORBIDDEN => Refusal::Forbidden.into(),
            StatusCode::INSUFFICIENT_STORAGE => Refusal::Full.into(),
            StatusCode::PAYLOAD_TOO_LARGE => Self::TOO_LARGE,
            _ => Self::UNEXPECTED,
        }
    }
}

/// For the console, which reaches the keys by signed commands.
impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        let text = failure.text();
        Self(
            failure.status(),
            text.rsplit_once(": ").map_or(text, |(_, why)| why).to_owned().into(),
        )
    }
}
