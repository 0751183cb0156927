//! The identities of a node's other compartments in `split`, as verified by its trusted part.

use serde::{Deserialize, Serialize};
use troika_platform::{CompartmentRole, Enclave};
use troika_wire::term::PublicKey;

/// One running instance of another compartment of the same node, as the processor reported it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CompartmentIdentity {
    pub enclave: Option<Enclave>,
    /// For a compartment that has no peer links, this is its voting key.
    pub link_key: PublicKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Compartments {
    /// The replica's enclave.
    pub enclave: Option<Enclave>,
    /// The replica's link key.
    pub link_key: PublicKey,
    /// Set once the node belongs to a SplitBFT cluster.
    pub splitbft: Option<OrderingCompartments>,
}

/// The ordering compartments of a SplitBFT node. The replica is its Execution compartment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct OrderingCompartments {
    pub preparation: CompartmentIdentity,
    pub confirmation: CompartmentIdentity,
    /// The broker's link key.
    pub broker: PublicKey,
}

impl Compartments {
    /// The enclave of each compartment but the broker, which has none.
    pub fn enclaves(&self) -> impl Iterator<Item = (CompartmentRole, Option<Enclave>)> + use<> {
        let ordering = self.splitbft.into_iter().flat_map(|ordering| {
            [
                (CompartmentRole::Preparation, ordering.preparation.enclave),
                (CompartmentRole::Confirmation, ordering.confirmation.enclave),
            ]
        });
        [(CompartmentRole::Replica, self.enclave)].into_iter().chain(ordering)
    }
}
