//! What a node has found of its peers, and they of it.

use std::collections::BTreeMap;

use troika_api::Evidence;
use troika_wire::{Digest, NodeId};

use crate::Refusal;
use crate::examination::digest_of;

const REASON_CHARACTERS_MAX: usize = 400;

#[derive(Default)]
pub struct Peers {
    /// An incarnation is examined once. So a link that breaks can be made again, whatever has
    /// expired or been revoked since.
    accepted: BTreeMap<NodeId, Digest>,
    pub refused: BTreeMap<NodeId, String>,
    pub refused_by: BTreeMap<NodeId, String>,
}

impl Peers {
    pub fn accept(
        &mut self,
        peer: NodeId,
        evidence: &Evidence,
        examine: impl FnOnce() -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let identity = digest_of(&evidence.identity);
        if self.accepted.get(&peer) != Some(&identity) {
            examine().inspect_err(|why| _ = self.refused.insert(peer, why.to_string()))?;
            self.accepted.insert(peer, identity);
        }
        self.refused.remove(&peer);
        Ok(())
    }

    pub fn note(&mut self, peer: NodeId, verdict: Result<(), String>) {
        match verdict {
            Ok(()) => self.refused_by.remove(&peer),
            Err(why) => {
                let printable = why.chars().filter(|one| !one.is_control());
                self.refused_by.insert(peer, printable.take(REASON_CHARACTERS_MAX).collect())
            }
        };
    }
}
