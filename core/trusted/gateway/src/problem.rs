//! The HTTP status and message of every error.

use std::borrow::Cow;

use hyper::StatusCode;
use troika_https::budget::OutOfMemoryError;
use troika_operations::site::{Rules, SiteError, SiteLimit};
use troika_troxy::RequestError;

/// An HTTP error. It is sent as plain text, so that no browser interprets it as markup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem(pub StatusCode, pub Cow<'static, str>);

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
            RequestError::TooLarge => Self::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "With its conditions or properties, the request is over 288 KiB.",
            ),
        }
    }
}

impl From<SiteError> for Problem {
    fn from(refusal: SiteError) -> Self {
        let (status, text) = match refusal {
            SiteError::NotFound => (StatusCode::NOT_FOUND, "There is no such page."),
            SiteError::Unauthorized => (
                StatusCode::UNAUTHORIZED,
                "This needs a token that the cluster knows: as \"Authorization: Bearer TOKEN\", or as the password.",
            ),
            SiteError::Forbidden => (
                StatusCode::FORBIDDEN,
                "This token does not allow that. `troika token list` shows what each token allows.",
            ),
            SiteError::PreconditionFailed => {
                (StatusCode::PRECONDITION_FAILED, "A condition of the request does not hold.")
            }
            SiteError::Locked => (StatusCode::LOCKED, "That is locked."),
            SiteError::NoSuchLock => (StatusCode::CONFLICT, "There is no such lock here."),
            SiteError::IsRoot => (StatusCode::FORBIDDEN, "That cannot be done to the root folder."),
            SiteError::IsFolder => (StatusCode::CONFLICT, "A folder has that name."),
            SiteError::Exists => (StatusCode::METHOD_NOT_ALLOWED, "That name is in use."),
            SiteError::NoParent => {
                (StatusCode::CONFLICT, "The parent of that path is missing, or is not a folder.")
            }
            SiteError::Overlaps => {
                (StatusCode::FORBIDDEN, "Source and destination must not overlap.")
            }
            SiteError::NoSuchDraft => (
                StatusCode::CONFLICT,
                "There is no such draft. Another deployment may have replaced it.",
            ),
            SiteError::NoPreviousRelease => {
                (StatusCode::CONFLICT, "There is no earlier release to go back to.")
            }
            SiteError::NoSuchName => {
                (StatusCode::NOT_FOUND, "There is no token or host of that name.")
            }
            SiteError::NameTaken => {
                (StatusCode::CONFLICT, "There is a token of that name already.")
            }
            SiteError::PageTooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, "A page can have at most 1 GiB.")
            }
            SiteError::StorageFull { limit_bytes } => {
                let text = format!(
                    "The sites can hold {limit_bytes} bytes, by the setting storage_bytes."
                );
                return Self(StatusCode::INSUFFICIENT_STORAGE, text.into());
            }
            SiteError::TooMany(counted) => return too_many(counted),
            SiteError::Expired => (
                StatusCode::SERVICE_UNAVAILABLE,
                "The transfer took too long, and its chunks were dropped.",
            ),
            SiteError::Mounted => (StatusCode::CONFLICT, "An app is mounted there."),
            SiteError::NoSuchRelease => {
                (StatusCode::NOT_FOUND, "No release of that number is kept.")
            }
            SiteError::IsLive => (StatusCode::CONFLICT, "That release is live."),
            SiteError::PathTooLong => (
                StatusCode::URI_TOO_LONG,
                "Under that name, a path in the folder could exceed 4,096 bytes.",
            ),
            SiteError::WouldBecomePublic(folders) => {
                return Self(StatusCode::CONFLICT, Rules::explain_made_public(&folders).into());
            }
            SiteError::Unmatched(rule) => {
                return Self(
                    StatusCode::UNPROCESSABLE_ENTITY,
                    Rules::explain_unmatched(&rule).into(),
                );
            }
            SiteError::Republishes { folder, path } => {
                let text = format!(
                    "The private folder {folder} is gone, and one of its pages would be public as {path}. Put that under `private` in the rules, or ask for it: --make-public {folder}, or make_public in a request."
                );
                return Self(StatusCode::CONFLICT, text.into());
            }
            SiteError::AppHasData(at) => {
                let text = format!(
                    "The host's app at {at} has keys. To lose those, first remove the app with its data: --with-data."
                );
                return Self(StatusCode::CONFLICT, text.into());
            }
            SiteError::Malformed => return Self::UNEXPECTED,
        };
        Self::new(status, text)
    }
}

fn too_many(counted: SiteLimit) -> Problem {
    let text = match counted {
        SiteLimit::Uploads => {
            return Problem::unavailable("The cluster takes 1,024 long uploads at once.");
        }
        SiteLimit::CopiedEntries => {
            "One COPY takes at most 10,000 pages and folders, and 64 MiB of short pages."
        }
        SiteLimit::Locks => "A site's locks can have at most 256 KiB together.",
        SiteLimit::Properties => "A page or folder can have 256 properties, of 16 KiB together.",
        SiteLimit::Rules => {
            "Too many rules keep folders private. Drop those that are not needed, with --make-public."
        }
        SiteLimit::Tokens => "There can be at most 1,000 tokens.",
        SiteLimit::Hosts => "There can be at most 1,000 hosts.",
    };
    Problem::new(StatusCode::INSUFFICIENT_STORAGE, text)
}
