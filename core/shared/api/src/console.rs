//! The services that a console's server provides. It is trusted for these as for the console's
//! code.

use serde::{Deserialize, Serialize};

use crate::{AttestationClaims, NodeInfo, Policy};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ConsoleSession {
    /// For `Authorization: Bearer`. It does not authorize commands.
    pub ticket: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AppraisalRequest {
    pub node: NodeInfo,
    pub policy: Policy,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Appraisal {
    /// Why the node's evidence is not authentic. If set, send nothing to the node.
    pub forgery: Option<String>,
    /// The attestation claims, if the evidence can be parsed.
    #[serde(rename = "makeup")]
    pub claims: Option<AttestationClaims>,
    /// Why the policy would not admit the node.
    pub refusal: Option<String>,
    /// Whether `troika console` made this appraisal, rather than a node's host.
    pub is_by_operator: bool,
}
