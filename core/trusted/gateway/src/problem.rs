//! The status and the wording of every refusal.

use std::borrow::Cow;

use hyper::StatusCode;
use troika_https::budget::Exhausted;
use troika_operations::site::{Counted, Refusal, Rules};
use troika_troxy::Unavailable;

/// It is sent as plain text, which no browser takes for anything else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem(pub StatusCode, pub Cow<'static, str>);

impl Problem {
    pub const UNEXPECTED: Self = Self::new(
        StatusCode::INTERNAL_SERVER_ERROR,
        "The replicas agreed on an answer that does not fit the request.",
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

impl From<Exhausted> for Problem {
    fn from(limit: Exhausted) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("This node has {limit}.").into())
    }
}

impl From<Unavailable> for Problem {
    fn from(why: Unavailable) -> Self {
        match why {
            Unavailable::NoQuorum => Self::unavailable(
                "No quorum of replicas answered in time. A write may or may not have taken effect.",
            ),
            Unavailable::Overloaded => Self::OVERLOADED,
            Unavailable::KeyReused => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "That Idempotency-Key was used for a different request.",
            ),
            Unavailable::TooLarge => Self::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "With its conditions or properties, the request is over 288 KiB.",
            ),
        }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let (status, text) = match refusal {
            Refusal::NotFound => (StatusCode::NOT_FOUND, "There is no such page."),
            Refusal::Unauthorized => (
                StatusCode::UNAUTHORIZED,
                "This needs a token that the cluster knows: as \"Authorization: Bearer TOKEN\", or as the password.",
            ),
            Refusal::Forbidden => (
                StatusCode::FORBIDDEN,
                "This token does not allow that. `troika token list` shows what each one opens.",
            ),
            Refusal::PreconditionFailed => {
                (StatusCode::PRECONDITION_FAILED, "A condition of the request does not hold.")
            }
            Refusal::Locked => (StatusCode::LOCKED, "That is locked."),
            Refusal::NoSuchLock => (StatusCode::CONFLICT, "There is no such lock here."),
            Refusal::IsRoot => (StatusCode::FORBIDDEN, "That cannot be done to the root folder."),
            Refusal::IsFolder => (StatusCode::CONFLICT, "A folder has that name."),
            Refusal::Exists => (StatusCode::METHOD_NOT_ALLOWED, "That name is in use."),
            Refusal::NoParent => {
                (StatusCode::CONFLICT, "What is above that name is missing, or is no folder.")
            }
            Refusal::Overlaps => (StatusCode::FORBIDDEN, "Source and destination must lie apart."),
            Refusal::NoSuchDraft => (
                StatusCode::CONFLICT,
                "There is no such draft. Another deployment may have replaced it.",
            ),
            Refusal::NoPreviousRelease => {
                (StatusCode::CONFLICT, "There is no earlier release to go back to.")
            }
            Refusal::NoSuchName => {
                (StatusCode::NOT_FOUND, "There is no token or host of that name.")
            }
            Refusal::NameTaken => (StatusCode::CONFLICT, "There is a token of that name already."),
            Refusal::PageTooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, "A page can have at most 1 GiB.")
            }
            Refusal::StorageFull { limit_bytes } => {
                let text = format!(
                    "The sites can hold {limit_bytes} bytes, by the setting storage_bytes."
                );
                return Self(StatusCode::INSUFFICIENT_STORAGE, text.into());
            }
            Refusal::TooMany(counted) => return too_many(counted),
            Refusal::Expired => (
                StatusCode::SERVICE_UNAVAILABLE,
                "The transfer took too long, and its chunks were dropped.",
            ),
            Refusal::Mounted => (StatusCode::CONFLICT, "An app is mounted there."),
            Refusal::NoSuchRelease => (StatusCode::NOT_FOUND, "No release of that number is kept."),
            Refusal::IsLive => (StatusCode::CONFLICT, "That release is live."),
            Refusal::PathTooLong => (
                StatusCode::URI_TOO_LONG,
                "Under that name, a path in the folder could exceed 4,096 bytes.",
            ),
            Refusal::Uncovers(folders) => {
                return Self(StatusCode::CONFLICT, Rules::explain_uncovered(&folders).into());
            }
            Refusal::Unmatched(rule) => {
                return Self(
                    StatusCode::UNPROCESSABLE_ENTITY,
                    Rules::explain_unmatched(&rule).into(),
                );
            }
            Refusal::Republishes { folder, path } => {
                let text = format!(
                    "The private folder {folder} is gone, and one of its pages would be public as {path}. Put that under `private` in the rules, or ask for it: --make-public {folder}, or make_public in a request."
                );
                return Self(StatusCode::CONFLICT, text.into());
            }
            Refusal::AppHasData(at) => {
                let text = format!(
                    "The host's app at {at} has keys. To lose those, first remove the app with its data: --with-data."
                );
                return Self(StatusCode::CONFLICT, text.into());
            }
            Refusal::Malformed => return Self::UNEXPECTED,
        };
        Self::new(status, text)
    }
}

fn too_many(counted: Counted) -> Problem {
    let text = match counted {
        Counted::Uploads => {
            return Problem::unavailable("The cluster takes 1,024 long uploads at once.");
        }
        Counted::CopiedEntries => {
            "One COPY takes at most 10,000 pages and folders, and 64 MiB of short pages."
        }
        Counted::Locks => "A site's locks can have at most 256 KiB together.",
        Counted::Properties => "A page or folder can have 256 properties, of 16 KiB together.",
        Counted::Rules => {
            "Too many rules keep folders private. Drop those that are not needed, with --make-public."
        }
        Counted::Tokens => "There can be at most 1,000 tokens.",
        Counted::Hosts => "There can be at most 1,000 hosts.",
    };
    Problem::new(StatusCode::INSUFFICIENT_STORAGE, text)
}
