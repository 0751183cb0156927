//! What a node has found of its peers, and they of it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use troika_api::Evidence;
use troika_control::start_config::{Reason, Verdict};
use troika_wire::{Digest, NodeId};

use crate::examination::digest_of;

/// Examining is costly, and a refused peer keeps calling on every channel.
const REFUSAL_STANDS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Peers {
    /// An incarnation is examined once. So a link that breaks can be made again, whatever has
    /// expired or been revoked since.
    accepted: BTreeMap<NodeId, Digest>,
    refused: BTreeMap<NodeId, (Reason, Instant)>,
    refused_by: BTreeMap<NodeId, Reason>,
}

impl Peers {
    /// Nothing if the evidence has to be examined.
    pub fn recall(&self, peer: NodeId, evidence: &Evidence) -> Option<Verdict> {
        if self.accepted.get(&peer) == Some(&digest_of(&evidence.identity)) {
            return Some(Ok(()));
        }
        self.standing_refusal(peer).map(|why| Err(why.clone()))
    }

    pub fn record(&mut self, peer: NodeId, evidence: &Evidence, verdict: &Verdict) {
        match verdict {
            Ok(()) => {
                self.accepted.insert(peer, digest_of(&evidence.identity));
                self.refused.remove(&peer);
            }
            // Repeating a refusal does not prolong it.
            Err(_) if self.standing_refusal(peer).is_some() => {}
            Err(why) => _ = self.refused.insert(peer, (why.clone(), Instant::now())),
        }
    }

    fn standing_refusal(&self, peer: NodeId) -> Option<&Reason> {
        self.refused.get(&peer).filter(|(_, at)| at.elapsed() < REFUSAL_STANDS).map(|(why, _)| why)
    }

    pub fn note(&mut self, peer: NodeId, verdict: Verdict) {
        match verdict {
            Ok(()) => self.refused_by.remove(&peer),
            Err(why) => self.refused_by.insert(peer, why),
        };
    }

    pub fn accepted(&self) -> usize {
        self.accepted.len()
    }

    pub fn refused(&self) -> BTreeMap<NodeId, String> {
        self.refused.iter().map(|(peer, (why, _))| (*peer, why.to_string())).collect()
    }

    pub fn refused_by(&self) -> BTreeMap<NodeId, String> {
        self.refused_by.iter().map(|(peer, why)| (*peer, why.to_string())).collect()
    }
}
