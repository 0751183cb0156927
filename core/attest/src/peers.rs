//! What a node has found of its peers, and they of it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use troika_api::Evidence;
use troika_api::briefing::{Reason, Verdict};
use troika_wire::{Digest, NodeId};

use crate::Refusal;
use crate::examination::digest_of;

/// Examining is costly, and a refused peer keeps calling on every channel.
const REFUSAL_STANDS: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Peers {
    /// An incarnation is examined once. So a link that breaks can be made again, whatever has
    /// expired or been revoked since.
    accepted: BTreeMap<NodeId, Digest>,
    refused: BTreeMap<NodeId, (Reason, Instant)>,
    refused_by: BTreeMap<NodeId, Reason>,
}

impl Peers {
    pub fn accept(
        &mut self,
        peer: NodeId,
        evidence: &Evidence,
        examine: impl FnOnce() -> Result<(), Refusal>,
    ) -> Verdict {
        let identity = digest_of(&evidence.identity);
        if self.accepted.get(&peer) != Some(&identity) {
            if let Some((why, at)) = self.refused.get(&peer)
                && at.elapsed() < REFUSAL_STANDS
            {
                return Err(why.clone());
            }
            examine()
                .map_err(|why| Reason::from(why.to_string()))
                .inspect_err(|why| _ = self.refused.insert(peer, (why.clone(), Instant::now())))?;
            self.accepted.insert(peer, identity);
        }
        self.refused.remove(&peer);
        Ok(())
    }

    pub fn note(&mut self, peer: NodeId, verdict: Verdict) {
        match verdict {
            Ok(()) => self.refused_by.remove(&peer),
            Err(why) => self.refused_by.insert(peer, why),
        };
    }

    pub fn refused(&self) -> BTreeMap<NodeId, String> {
        self.refused.iter().map(|(peer, (why, _))| (*peer, why.to_string())).collect()
    }

    pub fn refused_by(&self) -> BTreeMap<NodeId, String> {
        self.refused_by.iter().map(|(peer, why)| (*peer, why.to_string())).collect()
    }
}
