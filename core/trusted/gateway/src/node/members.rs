//! The cluster's nodes in this term.

use std::cell::RefCell;

use troika_api::AddressBook;
use troika_attest::Member;
use troika_wire::NodeId;
use troika_wire::term::PublicKey;

pub struct Members {
    pub me: NodeId,
    pub term: u64,
    pub cluster_id: u64,
    pub nodes: Vec<PublicKey>,
    pub addresses: RefCell<AddressBook>,
}

impl Members {
    pub fn new(Member { node, term, cluster, .. }: &Member) -> Self {
        let (cluster_id, nodes) = (numeric_id(&cluster.0), term.nodes.clone());
        Self { me: *node, term: term.number, cluster_id, nodes, addresses: RefCell::default() }
    }

    pub fn id_of(&self, node: NodeId) -> u64 {
        self.nodes.get(node.index()).map_or(0, |key| numeric_id(&key.0))
    }
}

/// etcd's API identifies clusters and members by numbers.
pub fn numeric_id(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_be_bytes)
}
