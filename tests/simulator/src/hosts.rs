//! Simulated machines, which start incarnations, lose power and copy disks.

use std::cell::RefCell;
use std::rc::Rc;

use rand::RngExt;
use troika_execution::ExecutorInit;
use troika_services::Router;
use troika_splitbft::{CompartmentKeys, SignatureCache};
use troika_troxy::{Credentials, ReplicaStatus};
use troika_wire::envelope::Credential;
use troika_wire::epoch::{MemberKeys, NodeKey};
use troika_wire::health::Health;
use troika_wire::ordering::ProofChecker;
use troika_wire::stage::Time;
use troika_wire::{Digest, Incarnation, MacKey, NodeId, Protocol, ReplicaContext, Settings};

use crate::checkers::{Executions, ObservedSite, Violation};
use crate::compartments::SplitBftCompartments;
use crate::disk::SimulatedDisk;
use crate::event_queue::ByPort;
use crate::node::SimulatedNode;
use crate::observer::IncarnationStats;
use crate::{Rng, TermChange};

/// One machine. A node has more than one only if it was cloned.
pub struct SimulatedHost {
    pub node: NodeId,
    /// The number of boots, so that an incarnation receives no event meant for an earlier one.
    pub boots: u64,
    pub running: Option<SimulatedNode>,
    /// The host is on but not a member of its term, so it runs no stage and only answers gossip.
    pub is_retired: bool,
    /// The disk while the node is not running.
    pub disk: SimulatedDisk,
    pub clock_offset_ms: u64,
    pub seen: IncarnationStats,
    pub status: Option<ReplicaStatus>,
    pub health: Health,
    /// The latest revision that the host's Troxy has reported.
    pub revision: u64,
    /// The last arrival time on each local channel, which keeps delivery in order.
    pub channels: ByPort<ByPort<Time>>,
}

impl SimulatedHost {
    pub fn new(node: NodeId, disk: SimulatedDisk) -> Self {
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

    pub fn disk(&self) -> &SimulatedDisk {
        self.running.as_ref().map_or(&self.disk, |node| &node.disk)
    }
}

/// The keys and settings that provisioning gives every node.
pub struct ClusterSetup {
    pub credential: Credential,
    pub executions: Rc<RefCell<Executions>>,
    pub first: TermConfig,
    pub first_member_keys: MemberKeys,
    pub next: Option<(TermConfig, TermChange)>,
    /// Known once a handover has happened.
    pub next_member_keys: Option<MemberKeys>,
    /// Shared by all nodes, so that valid signatures never need verifying.
    signature_cache: SignatureCache,
}

/// One term's keys and settings.
pub struct TermConfig {
    pub settings: Settings,
    pub key: MacKey,
    pub node_keys: Vec<NodeKey>,
}

impl ClusterSetup {
    pub fn new(
        protocol: Protocol,
        size: u8,
        settings: Settings,
        rng: &mut Rng,
    ) -> Result<Self, Violation> {
        let key = MacKey::new(&rng.random());
        let node_keys: Vec<_> = (0..size).map(|_| NodeKey::from_seed(&rng.random())).collect();
        let public: Vec<_> = node_keys.iter().map(NodeKey::public).collect();
        let member_keys = MemberKeys::new(protocol, Digest(rng.random()), &public)
            .map_err(|error| Violation::new("set-up", error.to_string()))?;
        let credential = Credentials::new(key.derive("token"), Digest::default()).owner();
        let first = TermConfig { settings, key, node_keys };
        Ok(Self {
            credential,
            executions: Rc::default(),
            first,
            first_member_keys: member_keys,
            next: None,
            next_member_keys: None,
            signature_cache: SignatureCache::default(),
        })
    }

    pub fn boot(
        &self,
        host: &mut SimulatedHost,
        is_correct: bool,
        rng: &mut Rng,
    ) -> Result<(), Violation> {
        let (me, protocol, disk) =
            (host.node, self.first_member_keys.protocol(), host.disk().image());
        let (keys, check_proof): (_, ProofChecker) = match protocol {
            Protocol::Hybster => (None, troika_hybster::audit),
            Protocol::SplitBft => {
                (Some(CompartmentKeys::new(rng.random(), rng.random())), troika_splitbft::audit)
            }
        };
        let incarnation = keys
            .as_ref()
            .map_or_else(|| Incarnation(rng.random()), |keys| keys.keyring.incarnation());
        let (TermConfig { settings, key, node_keys }, member_keys) =
            match (&self.next, &self.next_member_keys) {
                (Some((next, _)), Some(member_keys)) if disk.is_in_next_term => (next, member_keys),
                _ => (&self.first, &self.first_member_keys),
            };
        let Some(node_key) = node_keys.get(me.index()).cloned() else {
            host.is_retired = disk.is_in_next_term;
            return Ok(());
        };
        let context = ReplicaContext::new(me, incarnation, member_keys, *settings);
        let compartments = keys.map(|keys| {
            SplitBftCompartments::new(keys, &context, member_keys, &self.signature_cache)
        });
        let recovered =
            disk.recover().map_err(|error| Violation::new("storage", error.to_string()))?;
        let origin =
            ExecutorInit { context, member_keys: member_keys.clone(), check_proof, recovered };
        let observer = is_correct.then(|| self.executions.clone());
        let site = ObservedSite { site: Router::new(self.credential), incarnation, observer };
        let node = SimulatedNode::new(origin, key, node_key, site, disk, compartments);
        *host = SimulatedHost {
            boots: host.boots + 1,
            running: Some(node),
            clock_offset_ms: host.clock_offset_ms,
            ..SimulatedHost::new(me, SimulatedDisk::default())
        };
        Ok(())
    }
}
