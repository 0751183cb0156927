//! The JSON of the routes below `/_troika/txn`. The comments here are their description.

mod openapi;
mod text;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_operations::kv::{Keys, Revision, key_after};
use troika_operations::txn::{self, Cause, Id, Mode};

pub use self::openapi::openapi;
pub use self::text::Text;

pub const ROUTE: &str = "/_troika/txn";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Begin {
    pub mode: Mode,
    /// It is aborted after so long without a request. From 1 to 300, and 30 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_seconds: Option<u32>,
    /// The attempt before, which was told to retry. This one takes over its age, and so in the end wins every wait for a lock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<Id>,
    /// To take at once.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Steps {
    /// Up to 1,000. They are taken in order, and all or none.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Get(Get),
    Range(Range),
    Put(Put),
    Delete(Delete),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Get {
    pub key: Text,
    /// A pessimistic transaction locks it as for a write.
    #[serde(default)]
    pub for_update: bool,
}

/// The keys that meet all of the bounds given, in the order of their bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Range {
    pub prefix: Option<Text>,
    /// This key and those above.
    pub from: Option<Text>,
    /// Those above this key.
    pub after: Option<Text>,
    /// Those below this key.
    pub before: Option<Text>,
    /// At least 1. A page also ends once it has 256 KiB.
    pub limit: Option<u32>,
    /// A pessimistic transaction locks them as for a write.
    pub for_update: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Put {
    pub key: Text,
    pub value: Text,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    pub key: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum StepResult {
    Page(Page),
    Value(Value),
    Written(Written),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("required" = ["value"]))]
pub struct Value {
    /// Null if there is no such key.
    #[serde(deserialize_with = "Option::deserialize")]
    pub value: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// Unless it is null there may be more: ask for the same range with this `after`.
    pub after: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    pub key: Text,
    pub value: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Written {}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Transaction {
    pub id: Id,
    pub state: State,
    /// Once committed: etcd's revision of its writes, or without any, one at which all that it read was true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// Once aborted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Cause>,
    /// Once aborted, and with every 409: whether to begin it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<bool>,
    /// With every 409.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// One for each step of the request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<StepResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Open,
    Prepared,
    Committed,
    Aborted,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub error: String,
}

impl Range {
    pub fn keys(&self) -> Keys {
        let bytes = |bound: &Option<Text>| bound.as_ref().map(|text| text.0.clone());
        let within = Keys::with_prefix(bytes(&self.prefix).unwrap_or_default());
        let starts =
            [bytes(&self.from), bytes(&self.after).as_deref().map(key_after)].into_iter().flatten();
        let end = within.end().into_iter().chain(bytes(&self.before)).min();
        Keys::span(starts.fold(within.start().clone(), Ord::max), end)
    }
}

impl Transaction {
    pub fn new(id: Id, state: txn::State, results: Vec<StepResult>) -> Self {
        let (state, revision, reason) = match state {
            txn::State::Open => (State::Open, None, None),
            txn::State::Prepared => (State::Prepared, None, None),
            txn::State::Committed(revision) => (State::Committed, Some(revision), None),
            txn::State::Aborted(cause) => (State::Aborted, None, Some(cause)),
        };
        Self {
            id,
            state,
            revision,
            reason,
            retry: reason.map(Cause::is_worth_a_retry),
            error: None,
            results,
        }
    }
}
