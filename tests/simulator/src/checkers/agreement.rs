//! Correct replicas commit the same batch, and make the same receipt, at each order number.

use std::collections::BTreeMap;

use troika_wire::{Digest, NodeId, Order};

use super::Violation;

#[derive(Default)]
pub struct Agreement(BTreeMap<(&'static str, Order), (NodeId, Digest)>);

impl Agreement {
    pub fn observe(
        &mut self,
        what: &'static str,
        order: Order,
        node: NodeId,
        digest: Digest,
    ) -> Result<(), Violation> {
        let (first, agreed) = *self.0.entry((what, order)).or_insert((node, digest));
        if agreed == digest {
            return Ok(());
        }
        let detail =
            format!("{what} {order} is {agreed:?} on node {first} but {digest:?} on node {node}");
        Err(Violation::new("agreement", detail))
    }
}
