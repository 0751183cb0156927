//! One attacker, who holds some of SplitBFT's brokers and compartments, keys included. A faulty
//! Execution is a [`Traitor`](crate::traitor::Traitor) besides.

mod heist;
mod loot;
mod mischief;

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use troika_wire::keyring::Role;
use troika_wire::{Epoch, NodeId, Protocol};

use self::loot::Loot;
pub use self::mischief::Mischief;
use crate::Rng;

#[derive(Default)]
pub struct Takeover {
    /// A compartment is taken over together with its node's broker.
    pub brokers: BTreeSet<NodeId>,
    pub stolen: BTreeSet<(NodeId, Role)>,
    pub mischief: Mischief,
    /// Batches that its heists got a quorum to commit.
    pub commits_extorted: usize,
    loot: BTreeMap<Epoch, Loot>,
}

impl Takeover {
    /// The traitors alone, or Preparation and Confirmation on f nodes each, or every broker too.
    pub(crate) fn random(rng: &mut Rng, size: u8, traitors: &[NodeId]) -> Self {
        let mut takeover = Self { mischief: Mischief::random(rng), ..Self::default() };
        let (mut nodes, reach) = (Vec::from_iter((0..size).map(NodeId)), [0, 0, 1, 2].choose(rng));
        for role in [Role::Preparation, Role::Confirmation] {
            nodes.shuffle(rng);
            let anywhere = &nodes[..Protocol::SplitBft.faults(size.into())];
            let victims = if reach == Some(&0) { traitors } else { anywhere };
            victims.iter().for_each(|node| takeover.steal(*node, role));
        }
        traitors.iter().for_each(|node| takeover.steal(*node, Role::Execution));
        takeover.brokers.extend(nodes.into_iter().filter(|_| reach == Some(&2)));
        if reach != Some(&0) && rng.random_bool(0.5) {
            // So many could stop the cluster, and then there would be little to steal.
            takeover.mischief.withhold = 0.0;
        }
        takeover
    }

    pub fn steal(&mut self, node: NodeId, role: Role) {
        self.brokers.insert(node);
        self.stolen.insert((node, role));
    }
}
