//! The JSON of the routes below `/_troika/txn`. The doc comments become their OpenAPI description.

mod text;

use serde::{Deserialize, Serialize};
use troika_operations::kv::{KeySelector, Revision, key_after};
use troika_operations::txn::{self, AbortReason, TxnId, TxnMode};

pub use self::text::Text;

pub const OPENAPI: &str = include_str!("../../txn-openapi.json");
pub const ROUTE: &str = "/_troika/txn";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Begin {
    pub mode: TxnMode,
    /// The transaction is aborted after this long without a request. From 1 to 300, and 30 by
    /// default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_seconds: Option<u32>,
    /// The aborted attempt that this one retries. The new transaction inherits its age, so it
    /// eventually wins every lock conflict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<TxnId>,
    /// Steps to run immediately.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct StepsBody {
    /// Up to 1,000 steps. They run in order, and either all or none take effect.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Get(Get),
    Range(Range),
    Put(Put),
    Delete(Delete),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Get {
    pub key: Text,
    /// In a pessimistic transaction, take a write lock on the key.
    #[serde(default)]
    pub for_update: bool,
}

/// The keys within all of the given bounds, in byte order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Range {
    pub prefix: Option<Text>,
    /// Inclusive lower bound.
    pub from: Option<Text>,
    /// Exclusive lower bound.
    pub after: Option<Text>,
    /// Exclusive upper bound.
    pub before: Option<Text>,
    /// At least 1. A page also ends once it has 256 KiB.
    pub limit: Option<u32>,
    /// In a pessimistic transaction, take a write lock on the range.
    pub for_update: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Put {
    pub key: Text,
    pub value: Text,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Delete {
    pub key: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum StepResult {
    Page(RangePage),
    Value(Value),
    Written(Written),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(extend("required" = ["value"])))]
pub struct Value {
    /// Null if there is no such key.
    #[serde(deserialize_with = "Option::deserialize")]
    pub value: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RangePage {
    pub entries: Vec<Entry>,
    /// If not null, there may be more: request the same range with this `after`.
    pub after: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Entry {
    pub key: Text,
    pub value: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Written {}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TransactionStatus {
    pub id: TxnId,
    pub state: TransactionState,
    /// Once committed: the etcd revision of its writes or, without writes, a revision at which all
    /// of its reads were current.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// Set once aborted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<AbortReason>,
    /// Whether to retry the transaction. Set once aborted, and with every 409.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<bool>,
    /// Set with every 409.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// One for each step of the request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<StepResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum TransactionState {
    Open,
    Prepared,
    Committed,
    Aborted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TxnErrorBody {
    pub error: String,
}

impl Range {
    pub fn keys(&self) -> KeySelector {
        let bytes = |bound: &Option<Text>| bound.as_ref().map(|text| text.0.clone());
        let within = KeySelector::with_prefix(bytes(&self.prefix).unwrap_or_default());
        let starts =
            [bytes(&self.from), bytes(&self.after).as_deref().map(key_after)].into_iter().flatten();
        let end = within.end().into_iter().chain(bytes(&self.before)).min();
        KeySelector::span(starts.fold(within.start().clone(), Ord::max), end)
    }
}

impl TransactionStatus {
    pub fn new(id: TxnId, state: txn::TxnState, results: Vec<StepResult>) -> Self {
        let (state, revision, reason) = match state {
            txn::TxnState::Open => (TransactionState::Open, None, None),
            txn::TxnState::Prepared => (TransactionState::Prepared, None, None),
            txn::TxnState::Committed(revision) => {
                (TransactionState::Committed, Some(revision), None)
            }
            txn::TxnState::Aborted(cause) => (TransactionState::Aborted, None, Some(cause)),
        };
        let retry = reason.map(AbortReason::is_retryable);
        Self { id, state, revision, reason, retry, error: None, results }
    }
}
