//! The top-level operation: which service a request is for.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::codec::{decode, encode};

use crate::admin::AdminOperation;
use crate::app::AppOperation;
use crate::audit::Audited;
use crate::auth::AuthOperation;
use crate::blobs::BlobOperation;
use crate::kv::KvOperation;
use crate::settings::SettingsOperation;
use crate::site::SiteOperation;
use crate::txn::{TxnAge, TxnOperation};

/// The first byte of an encoded operation. In the logs of release 0.1.0 it is smaller.
const FORMAT: u8 = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// Does nothing, but only a working quorum can answer it.
    Ping,
    Auth(AuthOperation),
    Blobs(BlobOperation),
    Settings(SettingsOperation),
    Admin(AdminOperation),
    Site(SiteOperation),
    /// A write that is retried because it met a lock has the age that it was given then.
    Kv(Box<KvOperation>, Option<TxnAge>),
    Txn(Box<TxnOperation>),
    App(AppOperation),
    Audited(Box<Audited>),
}

impl Operation {
    pub fn encode(&self) -> Bytes {
        encode(&(FORMAT, self)).into()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        decode(bytes.strip_prefix(&[FORMAT])?).ok()
    }
}

/// An encoded operation that a client's request may cause. The gateway's adapters can submit
/// nothing else, and none can be made of an administrator's operation or signature.
///
/// ```
/// # use troika_operations::{ClientOperation, kv::KvOperation};
/// let _ = ClientOperation::from(KvOperation::Summarize);
/// ```
///
/// ```compile_fail,E0277
/// # use troika_operations::{ClientOperation, admin::AdminOperation};
/// let _ = ClientOperation::from(AdminOperation::GetConfig);
/// ```
#[derive(Clone)]
pub struct ClientOperation(Bytes);

impl ClientOperation {
    pub fn ping() -> Self {
        Self(Operation::Ping.encode())
    }

    pub fn kv_with_age(operation: KvOperation, age: Option<TxnAge>) -> Self {
        Self(Operation::Kv(Box::new(operation), age).encode())
    }

    /// Adds an audit log entry that names the request's token.
    #[must_use]
    pub fn audited(self, what: String) -> Self {
        let audited = Audited { signer: None, what, operation: self.0 };
        Self(Operation::Audited(Box::new(audited)).encode())
    }

    pub fn size_bytes(&self) -> usize {
        self.0.len()
    }

    pub fn into_bytes(self) -> Bytes {
        self.0
    }
}

macro_rules! client_operations {
    ($($service:ty => $wrap:expr,)*) => {$(
        impl From<$service> for ClientOperation {
            fn from(operation: $service) -> Self {
                Self($wrap(operation).encode())
            }
        }
    )*};
}

client_operations! {
    AuthOperation => Operation::Auth,
    BlobOperation => Operation::Blobs,
    SettingsOperation => Operation::Settings,
    SiteOperation => Operation::Site,
    KvOperation => |kv| Operation::Kv(Box::new(kv), None),
    TxnOperation => |txn| Operation::Txn(Box::new(txn)),
    AppOperation => Operation::App,
}
