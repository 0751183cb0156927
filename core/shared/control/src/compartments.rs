//! A node's other programs in `split`, as its trusted part has found them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_platform::{Enclave, Role};
use troika_wire::term::PublicKey;

/// One start of another compartment of the same node, as the processor reported it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CompartmentIdentity {
    pub enclave: Option<Enclave>,
    /// Of a compartment that has no links, the key that it votes with.
    pub link_key: PublicKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Compartments {
    #[serde(flatten)]
    pub replica: CompartmentIdentity,
    /// Once the node belongs to a cluster that runs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub splitbft: Option<OrderingCompartments>,
}

/// What orders for a SplitBFT node, whose replica is its Execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OrderingCompartments {
    pub preparation: CompartmentIdentity,
    pub confirmation: CompartmentIdentity,
    /// Its link key.
    pub broker: PublicKey,
}

impl Compartments {
    /// Those that an enclave mode puts in an enclave.
    pub fn compartments(&self) -> impl Iterator<Item = (Role, Option<Enclave>)> + use<> {
        let voters = self.splitbft.into_iter().flat_map(|orderers| {
            [(Role::Preparation, orderers.preparation), (Role::Confirmation, orderers.confirmation)]
        });
        let all = [(Role::Replica, self.replica)].into_iter().chain(voters);
        all.map(|(role, sibling)| (role, sibling.enclave))
    }
}

/// An identity is signed in the binary encoding. Without orderers that must stay an
/// `Option<Sibling>`, or releases would not accept each other's nodes.
pub(crate) mod encoding {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{CompartmentIdentity, Compartments, OrderingCompartments};

    #[derive(Serialize, Deserialize)]
    enum Binary {
        Nobody,
        Replica(CompartmentIdentity),
        All(CompartmentIdentity, Box<OrderingCompartments>),
    }

    pub fn serialize<S: Serializer>(
        siblings: &Option<Compartments>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        match *siblings {
            _ if to.is_human_readable() => siblings.serialize(to),
            None => Binary::Nobody.serialize(to),
            Some(Compartments { replica, splitbft: None }) => {
                Binary::Replica(replica).serialize(to)
            }
            Some(Compartments { replica, splitbft: Some(orderers) }) => {
                Binary::All(replica, Box::new(orderers)).serialize(to)
            }
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Compartments>, D::Error> {
        if from.is_human_readable() {
            return Deserialize::deserialize(from);
        }
        Ok(match Binary::deserialize(from)? {
            Binary::Nobody => None,
            Binary::Replica(replica) => Some(Compartments { replica, splitbft: None }),
            Binary::All(replica, orderers) => {
                Some(Compartments { replica, splitbft: Some(*orderers) })
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use troika_wire::codec::{decode, encode};

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Field(#[serde(with = "encoding")] Option<Compartments>);

    #[test]
    fn orderers_change_neither_encoding_of_a_node_that_has_none() {
        let sibling = |byte| CompartmentIdentity { enclave: None, link_key: PublicKey([byte; 32]) };
        for replica in [None, Some(sibling(1))] {
            let field = Field(replica.map(|replica| Compartments { replica, splitbft: None }));
            let json = serde_json::to_string(&replica).unwrap();
            assert_eq!(
                (encode(&field), &serde_json::to_string(&field).unwrap()),
                (encode(&replica), &json)
            );
            assert_eq!(decode::<Field>(&encode(&replica)).unwrap(), field);
            assert_eq!(serde_json::from_str::<Field>(&json).unwrap(), field);
        }
        let orderers = OrderingCompartments {
            preparation: sibling(2),
            confirmation: sibling(3),
            broker: PublicKey([4; 32]),
        };
        let field = Field(Some(Compartments { replica: sibling(1), splitbft: Some(orderers) }));
        assert_eq!(decode::<Field>(&encode(&field)).unwrap(), field);
        assert_eq!(serde_json::from_value::<Field>(serde_json::json!(field)).unwrap(), field);
    }
}
