//! The machines under the nodes: they start incarnations, lose power, and copy disks.

use std::cell::RefCell;
use std::rc::Rc;

use rand::RngExt;
use troika_execution::Origin;
use troika_services::Site;
use troika_splitbft::{Memo, NodeKeys};
use troika_troxy::{Credentials, Status};
use troika_wire::envelope::Credential;
use troika_wire::epoch::{MemberKeys, NodeKey};
use troika_wire::health::Health;
use troika_wire::ordering::Audit;
use troika_wire::stage::Time;
use troika_wire::{Digest, Incarnation, MacKey, NodeId, Protocol, ReplicaContext, Settings};

use crate::agenda::ByPort;
use crate::checkers::{Executions, Violation, WitnessedSite};
use crate::compartments::Compartments;
use crate::disk::Disk;
use crate::node::Node;
use crate::witness::Seen;
use crate::{Change, Rng};

/// One machine. A node has more than one only if it was cloned.
pub struct Host {
    pub node: NodeId,
    /// Counts its starts, so that an incarnation gets nothing meant for an earlier one.
    pub boots: u64,
    pub running: Option<Node>,
    /// It is on, in a term that does not name it. So it runs no stage, and only gives news.
    pub is_retired: bool,
    /// While no stage runs.
    pub disk: Disk,
    pub clock_offset_ms: u64,
    pub seen: Seen,
    pub status: Option<Status>,
    pub health: Health,
    /// The last that its Troxy has named.
    pub revision: u64,
    /// Local channels keep their order, so each remembers its last arrival.
    pub channels: ByPort<ByPort<Time>>,
}

impl Host {
    pub fn new(node: NodeId, disk: Disk) -> Self {
        let (seen, health, channels) = Default::default();
        Self {
            node,
            boots: 0,
            running: None,
            is_retired: false,
            disk,
            clock_offset_ms: 1 << 40,
            seen,
            status: None,
            health,
            revision: 0,
            channels,
        }
    }

    pub fn disk(&self) -> &Disk {
        self.running.as_ref().map_or(&self.disk, |node| &node.disk)
    }
}

/// What provisioning gives every node.
pub struct Provision {
    pub credential: Credential,
    pub executions: Rc<RefCell<Executions>>,
    pub first: Issue,
    pub first_roster: MemberKeys,
    pub next: Option<(Issue, Change)>,
    /// Once a handover has shown it.
    pub next_roster: Option<MemberKeys>,
    /// One for all nodes, so a run verifies no genuine signature.
    memo: Memo,
}

/// One term's keys and settings.
pub struct Issue {
    pub settings: Settings,
    pub key: MacKey,
    pub node_keys: Vec<NodeKey>,
}

impl Provision {
    pub fn new(
        protocol: Protocol,
        size: u8,
        settings: Settings,
        rng: &mut Rng,
    ) -> Result<Self, Violation> {
        let key = MacKey::new(&rng.random());
        let node_keys: Vec<_> = (0..size).map(|_| NodeKey::from_seed(&rng.random())).collect();
        let public: Vec<_> = node_keys.iter().map(NodeKey::public).collect();
        let roster = MemberKeys::new(protocol, Digest(rng.random()), &public)
            .map_err(|error| Violation::new("set-up", error.to_string()))?;
        let credential = Credentials::new(key.derive("token"), Digest::default()).owner();
        let first = Issue { settings, key, node_keys };
        Ok(Self {
            credential,
            executions: Rc::default(),
            first,
            first_roster: roster,
            next: None,
            next_roster: None,
            memo: Memo::default(),
        })
    }

    pub fn boot(&self, host: &mut Host, is_correct: bool, rng: &mut Rng) -> Result<(), Violation> {
        let (me, protocol, disk) = (host.node, self.first_roster.protocol(), host.disk().image());
        let (keys, audit): (_, Audit) = match protocol {
            Protocol::Hybster => (None, troika_hybster::audit),
            Protocol::SplitBft => {
                (Some(NodeKeys::new(rng.random(), rng.random())), troika_splitbft::audit)
            }
        };
        let incarnation = keys
            .as_ref()
            .map_or_else(|| Incarnation(rng.random()), |keys| keys.keyring.incarnation());
        let (Issue { settings, key, node_keys }, roster) = match (&self.next, &self.next_roster) {
            (Some((next, _)), Some(roster)) if disk.is_in_next_term => (next, roster),
            _ => (&self.first, &self.first_roster),
        };
        let Some(node_key) = node_keys.get(me.index()).cloned() else {
            host.is_retired = disk.is_in_next_term;
            return Ok(());
        };
        let seat = ReplicaContext::new(me, incarnation, roster, *settings);
        let compartments = keys.map(|keys| Compartments::new(keys, &seat, roster, &self.memo));
        let recovered =
            disk.recover().map_err(|error| Violation::new("storage", error.to_string()))?;
        let origin = Origin { seat, roster: roster.clone(), audit, recovered };
        let witness = is_correct.then(|| self.executions.clone());
        let site = WitnessedSite { site: Site::new(self.credential), incarnation, witness };
        let node = Node::new(origin, key, node_key, site, disk, compartments);
        *host = Host {
            boots: host.boots + 1,
            running: Some(node),
            clock_offset_ms: host.clock_offset_ms,
            ..Host::new(me, Disk::default())
        };
        Ok(())
    }
}
