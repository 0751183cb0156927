//! The HTTP status and message of every error.

use std::borrow::Cow;

use hyper::StatusCode;
use troika_https::budget::OutOfMemoryError;
use troika_operations::site::Rules;
use troika_operations::{ServiceError, ServiceLimit};
use troika_troxy::RequestError;

const HOW_TO_FREE_SPACE: &str = "Delete data and compact the keys' history. For more room, raise the setting storage_bytes, or enlarge the nodes' disks if `troika status` shows the store at its quota.";

/// An HTTP error. It is sent as plain text, so that no browser interprets it as markup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem(pub StatusCode, pub Cow<'static, str>);

pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// Fails with status 400 unless the condition holds.
pub fn require(holds: bool, why: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Problem::bad_request(why)) }
}

impl Problem {
    pub const UNEXPECTED: Self = Self::new(
        StatusCode::INTERNAL_SERVER_ERROR,
        "The replicas agreed on an answer that does not match the request.",
    );

    pub const OVERLOADED: Self = Self::unavailable(
        "This node orders 4,096 requests or 4 MiB at once, and this one waited too long for its turn.",
    );

    pub const fn new(status: StatusCode, text: &'static str) -> Self {
        Self(status, Cow::Borrowed(text))
    }

    pub fn bad_request(text: impl Into<Cow<'static, str>>) -> Self {
        Self(StatusCode::BAD_REQUEST, text.into())
    }

    pub fn storage_full(why: &str) -> Self {
        Self(StatusCode::INSUFFICIENT_STORAGE, format!("{why} {HOW_TO_FREE_SPACE}").into())
    }

    pub const fn too_large(text: &'static str) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, text)
    }

    pub const fn unavailable(text: &'static str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, text)
    }
}

impl From<OutOfMemoryError> for Problem {
    fn from(limit: OutOfMemoryError) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("This node has {limit}.").into())
    }
}

impl From<RequestError> for Problem {
    fn from(why: RequestError) -> Self {
        match why {
            RequestError::NoQuorum => Self::unavailable(
                "No quorum of replicas answered in time. A write may or may not have taken effect.",
            ),
            RequestError::Overloaded => Self::OVERLOADED,
            RequestError::KeyReused => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "That Idempotency-Key was used for a different request.",
            ),
            RequestError::TooLarge => {
                Self::too_large("With its conditions or properties, the request is over 288 KiB.")
            }
        }
    }
}

impl From<ServiceError> for Problem {
    fn from(refusal: ServiceError) -> Self {
        let conflict = |text| Self::new(StatusCode::CONFLICT, text);
        let not_found = |text| Self::new(StatusCode::NOT_FOUND, text);
        let forbidden = |text| Self::new(StatusCode::FORBIDDEN, text);
        match refusal {
            ServiceError::Xml(status, why) => {
                Self(status.try_into().unwrap_or(StatusCode::BAD_REQUEST), why.into())
            }
            ServiceError::NotFound => not_found("There is no such page."),
            ServiceError::Unauthorized => Self::new(
                StatusCode::UNAUTHORIZED,
                "This needs a token that the cluster knows: as \"Authorization: Bearer TOKEN\", or as the password.",
            ),
            ServiceError::Forbidden => forbidden(
                "This token does not allow that. `troika token list` shows what each token allows.",
            ),
            ServiceError::PreconditionFailed => Self::new(
                StatusCode::PRECONDITION_FAILED,
                "A condition of the request does not hold.",
            ),
            ServiceError::Locked => Self::new(StatusCode::LOCKED, "That is locked."),
            ServiceError::NoSuchLock => conflict("There is no such lock here."),
            ServiceError::IsRoot => forbidden("That cannot be done to the root folder."),
            ServiceError::IsFolder => conflict("A folder has that name."),
            ServiceError::Exists => {
                Self::new(StatusCode::METHOD_NOT_ALLOWED, "That name is in use.")
            }
            ServiceError::NoParent => {
                conflict("The parent of that path is missing, or is not a folder.")
            }
            ServiceError::Overlaps => forbidden("Source and destination must not overlap."),
            ServiceError::NoSuchDraft => {
                conflict("There is no such draft. Another deployment may have replaced it.")
            }
            ServiceError::NoPreviousRelease => {
                conflict("There is no earlier release to go back to.")
            }
            ServiceError::NoSuchName => not_found("There is no token or host of that name."),
            ServiceError::NameTaken => conflict("There is a token of that name already."),
            ServiceError::PageTooLarge => Self::too_large("A page can have at most 1 GiB."),
            ServiceError::StorageFull { limit_bytes } => {
                Self::storage_full(&format!("This would exceed the quota of {limit_bytes} bytes."))
            }
            ServiceError::TooMany(counted) => too_many(counted),
            ServiceError::Expired => {
                Self::unavailable("The transfer took too long, and its chunks were dropped.")
            }
            ServiceError::Mounted => conflict("An app is mounted there."),
            ServiceError::NoSuchRelease => not_found("No release of that number is kept."),
            ServiceError::IsLive => conflict("That release is live."),
            ServiceError::PathTooLong => Self::new(
                StatusCode::URI_TOO_LONG,
                "Under that name, a path in the folder could exceed 4,096 bytes.",
            ),
            ServiceError::WouldBecomePublic(folders) => {
                Self(StatusCode::CONFLICT, Rules::explain_made_public(&folders).into())
            }
            ServiceError::Unmatched(rule) => {
                Self(StatusCode::UNPROCESSABLE_ENTITY, Rules::explain_unmatched(&rule).into())
            }
            ServiceError::Republishes { folder, path } => {
                let text = format!(
                    "The private folder {folder} is gone, and one of its pages would be public as {path}. Give that the same rule, or ask for it: --make-public {folder}, or make_public in a request."
                );
                Self(StatusCode::CONFLICT, text.into())
            }
            ServiceError::AppHasData(at) => {
                let text = format!(
                    "The host's app at {at} has keys. To lose those, first remove the app with its data: --with-data."
                );
                Self(StatusCode::CONFLICT, text.into())
            }
            ServiceError::SubjectTaken(name) => Self(
                StatusCode::CONFLICT,
                format!("The token {name:?} is for that subject and CA already.").into(),
            ),
            ServiceError::NotRenewable => conflict(
                "Only a token with a certificate can be renewed: with a new certificate if the cluster issued it, and otherwise with new CAs for the same subject. `troika token list` shows which.",
            ),
            ServiceError::NeedsCertificate => {
                forbidden("This needs a client certificate that the cluster knows.")
            }
            ServiceError::Malformed => Self::UNEXPECTED,
        }
    }
}

fn too_many(counted: ServiceLimit) -> Problem {
    let text = match counted {
        ServiceLimit::Uploads => {
            return Problem::unavailable("The cluster takes 1,024 long uploads at once.");
        }
        ServiceLimit::Copies => {
            return Problem::unavailable("The cluster copies 16 large folders at once.");
        }
        ServiceLimit::Locks => "A site's locks can have at most 256 KiB together.",
        ServiceLimit::Properties => "A page or folder can have 256 properties, of 16 KiB together.",
        ServiceLimit::Rules => {
            "Too many rules keep folders private. Drop those that are not needed, with --make-public."
        }
        ServiceLimit::Tokens => "There can be at most 1,000 tokens.",
        ServiceLimit::Issuers => "At most 16 CAs can be trusted for one subject.",
        ServiceLimit::Hosts => "There can be at most 1,000 hosts.",
    };
    Problem::new(StatusCode::INSUFFICIENT_STORAGE, text)
}
