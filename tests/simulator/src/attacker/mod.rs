//! An attacker who controls some of SplitBFT's brokers and compartments, including their keys. A
//! faulty Execution is also a [`ByzantineReplica`](crate::byzantine::ByzantineReplica).

mod broker_faults;
mod captured;
mod equivocation;

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use troika_wire::keyring::VoterRole;
use troika_wire::{Epoch, NodeId, Protocol};

pub use self::broker_faults::BrokerFaults;
use self::captured::CapturedMessages;
use crate::Rng;

#[derive(Default)]
pub struct Attacker {
    /// Compromised brokers. A compartment is always compromised together with its node's broker.
    pub brokers: BTreeSet<NodeId>,
    pub stolen_keys: BTreeSet<(NodeId, VoterRole)>,
    pub broker_faults: BrokerFaults,
    /// The number of the attacker's batches that a quorum committed.
    pub attack_commits: usize,
    captured: BTreeMap<Epoch, CapturedMessages>,
}

impl Attacker {
    /// Compromises only the Byzantine nodes, or Preparation and Confirmation on f nodes each, or
    /// additionally every broker.
    pub(crate) fn random(rng: &mut Rng, size: u8, byzantine_nodes: &[NodeId]) -> Self {
        let mut attacker = Self { broker_faults: BrokerFaults::random(rng), ..Self::default() };
        let (mut nodes, reach) = (Vec::from_iter((0..size).map(NodeId)), [0, 0, 1, 2].choose(rng));
        for role in [VoterRole::Preparation, VoterRole::Confirmation] {
            nodes.shuffle(rng);
            let anywhere = &nodes[..Protocol::SplitBft.faults(size.into())];
            let victims = if reach == Some(&0) { byzantine_nodes } else { anywhere };
            victims.iter().for_each(|node| attacker.steal_key(*node, role));
        }
        byzantine_nodes.iter().for_each(|node| attacker.steal_key(*node, VoterRole::Execution));
        attacker.brokers.extend(nodes.into_iter().filter(|_| reach == Some(&2)));
        if reach != Some(&0) && rng.random_bool(0.5) {
            // This many brokers could stop the cluster by withholding, leaving little to attack.
            attacker.broker_faults.withhold = 0.0;
        }
        attacker
    }

    pub fn steal_key(&mut self, node: NodeId, role: VoterRole) {
        self.brokers.insert(node);
        self.stolen_keys.insert((node, role));
    }
}
