//! Reconfigures nodes, pillars or secrets during a run. Each configuration is a term.

use rand::RngExt;
use troika_operations::Operation;
use troika_operations::admin::{self, ConfigUpdate, StoredConfig};
use troika_troxy::{Input, Ticket};
use troika_wire::envelope::Request;
use troika_wire::epoch::{EpochCertificate, NodeKey};
use troika_wire::level::LEVEL;
use troika_wire::term::{PublicKey, Term};
use troika_wire::{MacKey, NodeId, Protocol};

use crate::checkers::Violation;
use crate::disk::SimulatedDisk;
use crate::hosts::{SimulatedHost, TermConfig};
use crate::node::{LocalMessage, StagePort};
use crate::world::HostId;
use crate::{Rng, World};

/// The ticket of the reconfiguration command, which is in no client's history.
pub(crate) const RECONFIGURE_TICKET: Ticket = Ticket::MAX;

#[derive(Clone, Copy, Debug)]
pub struct TermChange {
    /// The new cluster size. Nodes are added or removed at the highest ids.
    pub size: u8,
    /// A node whose machine gets a new key and an empty disk.
    pub replaced: Option<NodeId>,
    pub pillars: u8,
}

impl TermChange {
    /// A random change after which the `faulty` nodes are still a minority.
    pub(crate) fn random(rng: &mut Rng, size: u8, faulty: &[NodeId]) -> Self {
        let same = Self { size, replaced: None, pillars: rng.random_range(1..=3) };
        let can_shrink = size > 3
            && faulty.iter().filter(|node| node.0 < size - 2).count() < usize::from(size / 2);
        match rng.random_range(0..6) {
            0..=2 if can_shrink => Self { size: size - 2, ..same },
            0 | 1 if size < 7 => Self { size: size + 2, ..same },
            0..=4 => Self { replaced: Some(NodeId(rng.random_range(0..size))), ..same },
            _ => same,
        }
    }

    /// A random change that does not reduce the number of tolerated faults.
    pub(crate) fn random_under_splitbft(rng: &mut Rng, size: u8) -> Self {
        let faults = Protocol::SplitBft.faults(size.into()) as u8;
        let same = Self { size, replaced: None, pillars: 1 };
        match rng.random_bool(0.6) {
            true => Self { size: rng.random_range(3 * faults + 1..=7), ..same },
            false => Self { replaced: Some(NodeId(rng.random_range(0..size))), ..same },
        }
    }
}

impl World {
    /// Creates the next term's keys and hosts. Must be called before any node is cloned.
    pub fn prepare_term(&mut self, change: TermChange) {
        let (first, rng) = (&self.setup.first, &mut self.rng);
        let node_key = |node: u8| {
            let kept = first
                .node_keys
                .get(usize::from(node))
                .filter(|_| change.replaced != Some(NodeId(node)));
            kept.cloned().unwrap_or_else(|| NodeKey::from_seed(&rng.random()))
        };
        let node_keys = (0..change.size).map(node_key).collect();
        let settings = troika_wire::Settings { pillars: change.pillars, ..first.settings };
        self.setup.next =
            Some((TermConfig { key: MacKey::new(&rng.random()), node_keys, settings }, change));
        let added = self.hosts.len() as u8..change.size;
        self.hosts
            .extend(added.map(|node| SimulatedHost::new(NodeId(node), SimulatedDisk::default())));
    }

    /// The reconfiguration takes effect once, however often it is requested.
    pub fn request_reconfiguration(&mut self, through: NodeId) {
        let Some((TermConfig { node_keys, settings, .. }, _)) = &self.setup.next else { return };
        let nodes = node_keys.iter().map(|key| PublicKey(key.public())).collect();
        let update = ConfigUpdate {
            config: StoredConfig {
                revision: 1 + u64::from(self.transactions.is_enabled()),
                bytes: "".into(),
            },
            level: LEVEL,
            audit_event: None,
            successor: Some(Term { number: 1, nodes, settings: *settings, secrets: "".into() }),
            imported: None,
        };
        let operation = Operation::Admin(admin::AdminOperation::UpdateConfig(Box::new(update)));
        let input = Input::Request(RECONFIGURE_TICKET, Request::new(None, operation.encode()));
        self.hosts[through.index()].seen.requests += 1;
        self.post(through.index(), StagePort::Client, LocalMessage::Troxy(input));
    }

    pub fn is_in_next_term(&self, node: NodeId) -> bool {
        self.hosts[node.index()].disk().is_in_next_term
    }

    /// Every handover must lead to the same term, from the same state.
    pub(crate) fn hand_over(
        &mut self,
        id: HostId,
        handover: &EpochCertificate,
    ) -> Result<(), Violation> {
        let member_keys = self.setup.first_member_keys.next_term(handover);
        let member_keys = member_keys
            .ok_or(Violation::new("agreement", "a Troxy accepted an invalid handover"))?;
        let is_first = self.setup.next_member_keys.is_none();
        if self.setup.next_member_keys.get_or_insert(member_keys.clone()).history_digest()
            != member_keys.history_digest()
        {
            return Err(Violation::new("agreement", "a term was handed over from two states"));
        }
        let old_size = self.setup.first.node_keys.len();
        let added = (0..self.hosts.len())
            .filter(|host| is_first && self.hosts[*host].node.index() >= old_size);
        added
            .chain([id])
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|host| self.enter_next_term(host))
    }

    pub(crate) fn enter_next_term(&mut self, id: HostId) -> Result<(), Violation> {
        tracing::info!("entering the next term");
        self.power_off(id);
        let host = &mut self.hosts[id];
        if self.setup.next.as_ref().is_some_and(|(_, change)| change.replaced == Some(host.node)) {
            host.disk = SimulatedDisk::default();
        }
        host.disk.is_in_next_term = true;
        // Its recorded messages may be for pillars that no longer exist.
        if let Some(byzantine) = self.byzantine_nodes.get_mut(&host.node) {
            byzantine.received.clear();
        }
        self.boot(id)
    }
}
