//! A change of nodes, pillars or secrets in the middle of a run.

use rand::RngExt;
use troika_operations::admin::{self, ConfigUpdate, StoredConfig};
use troika_operations::site::Operation;
use troika_troxy::{Input, Ticket};
use troika_wire::codec::encode;
use troika_wire::envelope::Request;
use troika_wire::epoch::{EpochCertificate, NodeKey};
use troika_wire::level::LEVEL;
use troika_wire::term::{PublicKey, Term};
use troika_wire::{MacKey, NodeId, Protocol};

use crate::checkers::Violation;
use crate::disk::Disk;
use crate::hosts::{Host, Issue};
use crate::node::{Local, Port};
use crate::world::HostId;
use crate::{Rng, World};

/// Of the order to end the term, which is in no client's history.
pub(crate) const ORDER_TICKET: Ticket = Ticket::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// Nodes are added, or taken away, at the end.
    pub size: u8,
    /// Its machine gets a new key and an empty disk.
    pub replaced: Option<NodeId>,
    pub pillars: u8,
}

impl Change {
    /// One that leaves the `faulty` a minority.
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

    /// One that tolerates no fewer faults.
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
    /// Makes the next term's keys and machines. It must come before any clone.
    pub fn prepare_term(&mut self, change: Change) {
        let (first, rng) = (&self.provision.first, &mut self.rng);
        let node_key = |node: u8| {
            let kept = first
                .node_keys
                .get(usize::from(node))
                .filter(|_| change.replaced != Some(NodeId(node)));
            kept.cloned().unwrap_or_else(|| NodeKey::from_seed(&rng.random()))
        };
        let node_keys = (0..change.size).map(node_key).collect();
        let settings = troika_wire::Settings { pillars: change.pillars, ..first.settings };
        self.provision.next =
            Some((Issue { key: MacKey::new(&rng.random()), node_keys, settings }, change));
        let added = self.hosts.len() as u8..change.size;
        self.hosts.extend(added.map(|node| Host::new(NodeId(node), Disk::default())));
    }

    /// It takes effect once, however often it is ordered.
    pub fn order_term(&mut self, through: NodeId) {
        let Some((Issue { node_keys, settings, .. }, _)) = &self.provision.next else { return };
        let nodes = node_keys.iter().map(|key| PublicKey(key.public())).collect();
        let amendment = ConfigUpdate {
            government: StoredConfig {
                revision: 1 + u64::from(self.dealing.is_on()),
                bytes: "".into(),
            },
            level: LEVEL,
            deed: None,
            successor: Some(Term { number: 1, nodes, settings: *settings, secrets: "".into() }),
            imported: None,
        };
        let operation = Operation::Govern(admin::Operation::Amend(Box::new(amendment)));
        let input = Input::Request(ORDER_TICKET, Request::new(None, encode(&operation)));
        self.hosts[through.index()].seen.requests += 1;
        self.post(through.index(), Port::Client, Local::Troxy(input));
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
        let roster = self.provision.first_roster.after(handover);
        let roster = roster.ok_or(Violation::new("agreement", "a Troxy took a false handover"))?;
        let is_first = self.provision.next_roster.is_none();
        if self.provision.next_roster.get_or_insert(roster.clone()).lineage() != roster.lineage() {
            return Err(Violation::new("agreement", "a term was handed over from two states"));
        }
        let old_size = self.provision.first.node_keys.len();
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
        if self
            .provision
            .next
            .as_ref()
            .is_some_and(|(_, change)| change.replaced == Some(host.node))
        {
            host.disk = Disk::default();
        }
        host.disk.is_in_next_term = true;
        // What it overheard may be for pillars that are gone.
        if let Some(traitor) = self.traitors.get_mut(&host.node) {
            traitor.overheard.clear();
        }
        self.boot(id)
    }
}
