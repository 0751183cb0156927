//! Checks that correct replicas commit the same batch and produce the same receipt at each
//! position.

use std::collections::BTreeMap;

use troika_wire::epoch::Position;
use troika_wire::{Digest, NodeId};

use super::Violation;

#[derive(Default)]
pub struct Agreement(BTreeMap<(&'static str, Position), (NodeId, Digest)>);

impl Agreement {
    pub fn observe(
        &mut self,
        what: &'static str,
        position: Position,
        node: NodeId,
        digest: Digest,
    ) -> Result<(), Violation> {
        let (first, agreed) = *self.0.entry((what, position)).or_insert((node, digest));
        if agreed == digest {
            return Ok(());
        }
        let detail = format!(
            "{what} at {position:?} is {agreed:?} on node {first} but {digest:?} on node {node}"
        );
        Err(Violation::new("agreement", detail))
    }
}
