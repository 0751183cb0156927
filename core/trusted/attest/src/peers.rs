//! Caches the results of verifying peers' evidence, and records which peers rejected this node.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use troika_api::Evidence;
use troika_control::start_config::{AttestationVerdict, RejectionReason};
use troika_wire::{Digest, NodeId};

use crate::verification::identity_digest;

/// Verification is expensive, and a rejected peer keeps reconnecting on every channel.
const REJECTION_TTL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct PeerVerdicts {
    /// Each incarnation is verified once, so a broken link can reconnect even if something has
    /// since expired or been revoked.
    accepted: BTreeMap<NodeId, Digest>,
    refused: BTreeMap<NodeId, (RejectionReason, Instant)>,
    refused_by: BTreeMap<NodeId, RejectionReason>,
}

impl PeerVerdicts {
    /// Returns `None` if the evidence has to be verified.
    pub fn cached_verdict(&self, peer: NodeId, evidence: &Evidence) -> Option<AttestationVerdict> {
        if self.accepted.get(&peer) == Some(&identity_digest(&evidence.identity)) {
            return Some(Ok(()));
        }
        self.recent_rejection(peer).map(|why| Err(why.clone()))
    }

    pub fn record(&mut self, peer: NodeId, evidence: &Evidence, verdict: &AttestationVerdict) {
        match verdict {
            Ok(()) => {
                self.accepted.insert(peer, identity_digest(&evidence.identity));
                self.refused.remove(&peer);
            }
            // A repeated rejection does not extend the time for which it is cached.
            Err(_) if self.recent_rejection(peer).is_some() => {}
            Err(why) => _ = self.refused.insert(peer, (why.clone(), Instant::now())),
        }
    }

    fn recent_rejection(&self, peer: NodeId) -> Option<&RejectionReason> {
        self.refused.get(&peer).filter(|(_, at)| at.elapsed() < REJECTION_TTL).map(|(why, _)| why)
    }

    pub fn record_remote_verdict(&mut self, peer: NodeId, verdict: AttestationVerdict) {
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
