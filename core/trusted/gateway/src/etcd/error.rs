//! Errors, with etcd's codes and texts. Clients match on both.

use std::borrow::Cow;

use hyper::StatusCode;
use troika_https::budget::OutOfMemoryError;
use troika_operations::kv::KvError;

use crate::http::Problem;

/// gRPC status codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrpcCode {
    Cancelled = 1,
    Unknown = 2,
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
pub enum EtcdError {
    Refused(KvError),
    Other(GrpcCode, Cow<'static, str>),
}

pub type Result<T, E = EtcdError> = std::result::Result<T, E>;

impl EtcdError {
    pub const TOO_LARGE: Self = Self::invalid("etcdserver: request is too large");
    pub const WRONG_PASSWORD: Self =
        Self::invalid("etcdserver: authentication failed, invalid user ID or password");
    pub const LONG_LEASE: Self = Self::new(GrpcCode::OutOfRange, "etcdserver: too large lease TTL");
    pub const NO_LEADER: Self = Self::new(GrpcCode::Unavailable, "etcdserver: no leader");
    pub const TIMED_OUT: Self = Self::new(GrpcCode::Unavailable, "etcdserver: request timed out");
    pub const OVERLOADED: Self =
        Self::new(GrpcCode::ResourceExhausted, "etcdserver: too many requests");
    pub const UNEXPECTED: Self =
        Self::new(GrpcCode::Internal, "troika: the replicas agreed on an unexpected answer");

    pub const fn new(code: GrpcCode, text: &'static str) -> Self {
        Self::Other(code, Cow::Borrowed(text))
    }

    pub const fn invalid(text: &'static str) -> Self {
        Self::new(GrpcCode::InvalidArgument, text)
    }

    pub fn malformed(why: impl std::fmt::Display) -> Self {
        Self::Other(GrpcCode::InvalidArgument, format!("troika: malformed request: {why}").into())
    }

    pub fn unimplemented(what: &str, instead: &str) -> Self {
        let text = format!("troika: {what} is not implemented; {instead}");
        Self::Other(GrpcCode::Unimplemented, text.into())
    }

    /// Turns an overload error into `Unavailable`, which etcd's clients retry.
    pub fn retryable(self) -> Self {
        match self {
            Self::Other(GrpcCode::ResourceExhausted, why) => {
                Self::Other(GrpcCode::Unavailable, why)
            }
            error => error,
        }
    }

    pub fn code(&self) -> GrpcCode {
        self.parts().0
    }

    pub fn text(&self) -> &str {
        self.parts().1
    }

    /// The HTTP status that etcd's JSON gateway uses.
    pub fn status(&self) -> StatusCode {
        match self.code() {
            GrpcCode::InvalidArgument | GrpcCode::OutOfRange => StatusCode::BAD_REQUEST,
            GrpcCode::NotFound => StatusCode::NOT_FOUND,
            GrpcCode::PermissionDenied => StatusCode::FORBIDDEN,
            GrpcCode::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            GrpcCode::FailedPrecondition => StatusCode::PRECONDITION_FAILED,
            GrpcCode::Aborted => StatusCode::CONFLICT,
            GrpcCode::Unimplemented => StatusCode::NOT_IMPLEMENTED,
            GrpcCode::Cancelled => StatusCode::REQUEST_TIMEOUT,
            GrpcCode::Unknown | GrpcCode::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            GrpcCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            GrpcCode::Unauthenticated => StatusCode::UNAUTHORIZED,
        }
    }

    /// The status for metrics. An overloaded or full cluster is a server error, not a 429. An
    /// election without a leader is not one, whatever its code.
    pub fn counted_status(&self) -> StatusCode {
        match self.code() {
            GrpcCode::ResourceExhausted => StatusCode::SERVICE_UNAVAILABLE,
            GrpcCode::Unknown => StatusCode::CONFLICT,
            _ => self.status(),
        }
    }

    fn parts(&self) -> (GrpcCode, &str) {
        let refusal = match self {
            Self::Other(code, text) => return (*code, text),
            Self::Refused(refusal) => refusal,
        };
        let invalid = |text| (GrpcCode::InvalidArgument, text);
        match refusal {
            KvError::NoToken => invalid("etcdserver: user name is empty"),
            KvError::UnknownToken => (GrpcCode::Unauthenticated, "etcdserver: invalid auth token"),
            KvError::Forbidden => (GrpcCode::PermissionDenied, "etcdserver: permission denied"),
            KvError::Compacted(_) => {
                (GrpcCode::OutOfRange, "etcdserver: mvcc: required revision has been compacted")
            }
            KvError::FutureRevision => {
                (GrpcCode::OutOfRange, "etcdserver: mvcc: required revision is a future revision")
            }
            KvError::NoSuchKey => invalid("etcdserver: key not found"),
            KvError::NoSuchLease => (GrpcCode::NotFound, "etcdserver: requested lease not found"),
            KvError::LeaseExists => {
                (GrpcCode::FailedPrecondition, "etcdserver: lease already exists")
            }
            KvError::Full => {
                (GrpcCode::ResourceExhausted, "etcdserver: mvcc: database space exceeded")
            }
            KvError::TooCostly => {
                invalid("troika: one request cannot compare, copy or delete so much")
            }
            KvError::Expired => (GrpcCode::Unavailable, "etcdserver: request timed out"),
            KvError::Locked(_) => (
                GrpcCode::Aborted,
                "troika: a transaction holds a lock on the key, and nothing was written",
            ),
            KvError::EmptyKey => invalid("etcdserver: key is not provided"),
            KvError::LongKey => invalid("troika: a key can have at most 64 KiB"),
            KvError::ValueProvided => invalid("etcdserver: value is provided"),
            KvError::LeaseProvided => invalid("etcdserver: lease is provided"),
            KvError::TooManyOperations => invalid("etcdserver: too many operations in txn request"),
            KvError::DuplicateKey => invalid("etcdserver: duplicate key given in txn request"),
            KvError::InvalidSort => invalid("etcdserver: invalid sort option"),
            KvError::InvalidComparison => {
                invalid("troika: malformed request: a comparison has an unknown result or target")
            }
            KvError::Importing => (GrpcCode::Unavailable, "troika: the keys are being imported"),
            KvError::NotEmpty => (
                GrpcCode::Aborted,
                "troika: an import needs a cluster without keys, leases or open transactions",
            ),
            KvError::Malformed => {
                (GrpcCode::Internal, "troika: the replicas cannot read the request")
            }
        }
    }
}

impl From<KvError> for EtcdError {
    fn from(refusal: KvError) -> Self {
        Self::Refused(refusal)
    }
}

impl From<OutOfMemoryError> for EtcdError {
    fn from(limit: OutOfMemoryError) -> Self {
        let why = format!("troika: this node has {limit}; ask for less at once");
        Self::Other(GrpcCode::ResourceExhausted, why.into())
    }
}

impl From<Problem> for EtcdError {
    fn from(problem: Problem) -> Self {
        match problem.0 {
            _ if problem == Problem::OVERLOADED => Self::OVERLOADED,
            StatusCode::SERVICE_UNAVAILABLE => Self::TIMED_OUT,
            StatusCode::UNAUTHORIZED => KvError::UnknownToken.into(),
            StatusCode::FORBIDDEN => KvError::Forbidden.into(),
            StatusCode::INSUFFICIENT_STORAGE => KvError::Full.into(),
            StatusCode::PAYLOAD_TOO_LARGE => Self::TOO_LARGE,
            _ => Self::UNEXPECTED,
        }
    }
}

/// For the console, which reaches the keys by signed commands.
impl From<EtcdError> for Problem {
    fn from(error: EtcdError) -> Self {
        if matches!(error, EtcdError::Refused(KvError::Full)) {
            return Self::storage_full("The keys would exceed the quota.");
        }
        let text = error.text();
        Self(error.status(), text.rsplit_once(": ").map_or(text, |(_, why)| why).to_owned().into())
    }
}
