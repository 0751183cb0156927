//! What the server of a console does for it. It is trusted with that as it is with the console's code.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AttestationClaims, NodeInfo, Policy};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Session {
    /// For `Authorization: Bearer`. It gives no command any rights.
    pub ticket: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    pub node: NodeInfo,
    pub policy: Policy,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Appraisal {
    /// Why the node is not what it says. Nothing is to be sent to it.
    pub forgery: Option<String>,
    /// If its evidence can be read.
    pub makeup: Option<AttestationClaims>,
    /// Why the policy would not admit it.
    pub refusal: Option<String>,
    /// It was made by `troika console`, and not by a node's host.
    pub is_by_operator: bool,
}
