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
    #[serde(flatten)]
    pub replica: CompartmentIdentity,
    /// Set once the node belongs to a SplitBFT cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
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
    /// The compartments that run in an enclave in the enclave modes.
    pub fn compartments(&self) -> impl Iterator<Item = (CompartmentRole, Option<Enclave>)> + use<> {
        let voters = self.splitbft.into_iter().flat_map(|ordering| {
            [
                (CompartmentRole::Preparation, ordering.preparation),
                (CompartmentRole::Confirmation, ordering.confirmation),
            ]
        });
        let all = [(CompartmentRole::Replica, self.replica)].into_iter().chain(voters);
        all.map(|(role, identity)| (role, identity.enclave))
    }
}

/// A node identity is signed in its binary encoding. Without ordering compartments this must encode
/// like `Option<CompartmentIdentity>`, or releases would reject each other's nodes.
pub(crate) mod encoding {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{CompartmentIdentity, Compartments, OrderingCompartments};

    #[derive(Serialize, Deserialize)]
    enum Binary {
        Absent,
        Replica(CompartmentIdentity),
        All(CompartmentIdentity, Box<OrderingCompartments>),
    }

    pub fn serialize<S: Serializer>(
        value: &Option<Compartments>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        let binary = match value.map(|all| (all.replica, all.splitbft)) {
            _ if to.is_human_readable() => return value.serialize(to),
            None => Binary::Absent,
            Some((replica, None)) => Binary::Replica(replica),
            Some((replica, Some(ordering))) => Binary::All(replica, Box::new(ordering)),
        };
        binary.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Compartments>, D::Error> {
        if from.is_human_readable() {
            return Deserialize::deserialize(from);
        }
        let (replica, splitbft) = match Binary::deserialize(from)? {
            Binary::Absent => return Ok(None),
            Binary::Replica(replica) => (replica, None),
            Binary::All(replica, ordering) => (replica, Some(*ordering)),
        };
        Ok(Some(Compartments { replica, splitbft }))
    }
}

#[cfg(test)]
mod tests {
    use troika_wire::codec::{decode, encode};

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Field(#[serde(with = "encoding")] Option<Compartments>);

    #[test]
    fn a_node_without_ordering_compartments_keeps_its_json_and_binary_encoding() {
        let identity =
            |byte| CompartmentIdentity { enclave: None, link_key: PublicKey([byte; 32]) };
        for replica in [None, Some(identity(1))] {
            let field = Field(replica.map(|replica| Compartments { replica, splitbft: None }));
            let json = serde_json::to_string(&replica).unwrap();
            assert_eq!(
                (encode(&field), &serde_json::to_string(&field).unwrap()),
                (encode(&replica), &json)
            );
            assert_eq!(decode::<Field>(&encode(&replica)).unwrap(), field);
            assert_eq!(serde_json::from_str::<Field>(&json).unwrap(), field);
        }
        let ordering = OrderingCompartments {
            preparation: identity(2),
            confirmation: identity(3),
            broker: PublicKey([4; 32]),
        };
        let field = Field(Some(Compartments { replica: identity(1), splitbft: Some(ordering) }));
        assert_eq!(decode::<Field>(&encode(&field)).unwrap(), field);
        assert_eq!(serde_json::from_value::<Field>(serde_json::json!(field)).unwrap(), field);
    }
}
