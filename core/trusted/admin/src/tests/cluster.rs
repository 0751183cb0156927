//! Three admin stages with real keystores, and a model of the replicas that they share.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use troika_api::{
    AdminAction, AdminCommand, ClusterSpec, CommandError, CommandResult, CompartmentRole,
    Isolation, Mode, NodeStatus, PublicKey, Release, SignedCommand,
};
use troika_attest::{ClusterConfig, EvidenceVerifier, Keystore, KeystoreOptions, SharedKeystore};
use troika_operations::admin::{AdminOperation, AdminResponse, AuditEvent, StoredConfig};
use troika_platform::{HostSecrets, Native, SigningKey};
use troika_wire::health::Phase;
use troika_wire::level::LEVEL;
use troika_wire::stage::{Effects, Stage, Time};
use troika_wire::{Digest, Incarnation, NodeId};

use crate::service::known_config;
use crate::{
    AdminInput, AdminOutput, AdminStage, GatewayRequest, PendingResult, ReplyTo, signers_of,
};

const STEP: Duration = Duration::from_millis(10);

pub struct TestCluster {
    pub administrator: SigningKey,
    pub audit_log: Vec<AuditEvent>,
    /// The nodes that get no answer from the replicas.
    pub without_quorum: Vec<usize>,
    /// So many of the next updates find that another update came first.
    pub conflicts: usize,
    /// The next update is applied, but its answer is lost.
    pub loses_answer: bool,
    pub restarts: usize,
    pub settings_refreshes: usize,
    /// While it is set, refreshes of the settings get no reply.
    pub stalled_refreshes: Option<Vec<ReplyTo<()>>>,
    nodes: Vec<(AdminStage, Arc<SharedKeystore>)>,
    stored: StoredConfig,
    unanswered: Vec<ReplyTo<AdminResponse>>,
    now: Time,
}

impl TestCluster {
    pub fn new() -> Self {
        let administrator = SigningKey::generate().unwrap();
        let key = administrator.public().unwrap();
        let keystores = [key; 3].map(open_keystore);
        let spec = ClusterSpec {
            administrator_name: "first".into(),
            mode: Mode::Native,
            protocol: Default::default(),
            isolation: Isolation::Single,
            policy: Default::default(),
            members: keystores.iter().map(|keystore| keystore.evidence().clone()).collect(),
            addresses: Default::default(),
            settings: None,
            owner_token: Digest::default(),
            restore_keys: None,
        };
        let history = keystores[0].bootstrap(spec, key).unwrap();
        let nodes = keystores.map(|mut keystore| {
            keystore.join(history.clone(), Default::default(), None).unwrap();
            let member = keystore.member().unwrap();
            let keystore = Arc::new(SharedKeystore::new(keystore, drop));
            (AdminStage::new(member, keystore.clone()), keystore)
        });
        let mut cluster = Self {
            administrator,
            audit_log: Vec::new(),
            without_quorum: Vec::new(),
            conflicts: 0,
            loses_answer: false,
            restarts: 0,
            settings_refreshes: 0,
            stalled_refreshes: None,
            nodes: nodes.into(),
            stored: StoredConfig::default(),
            unanswered: Vec::new(),
            now: Time::ZERO,
        };
        cluster.run_for(Duration::from_secs(1));
        cluster
    }

    pub fn sign(&self, key: &SigningKey, serial: u64, action: AdminAction) -> SignedCommand {
        let cluster = self.nodes[0].1.lock().membership().map(|one| one.history.cluster());
        let text = serde_json::to_string(&AdminCommand { cluster, serial, action }).unwrap();
        SignedCommand::new(key, text).unwrap()
    }

    pub fn config(&self, node: usize) -> ClusterConfig {
        known_config(&self.nodes[node].1)
    }

    pub fn times_logged(&self, signed: &SignedCommand) -> usize {
        self.audit_log.iter().filter(|event| event.command == Some(signed.digest())).count()
    }

    pub fn send(&mut self, node: usize, signed: &SignedCommand) -> PendingResult<CommandResult> {
        let (reply, result) = ReplyTo::new();
        let input = AdminInput::Command(signed.clone(), None, reply);
        self.nodes[node].0.handle_input(self.now, input, &mut Effects::default());
        result
    }

    pub fn execute(
        &mut self,
        node: usize,
        signed: &SignedCommand,
    ) -> Result<CommandResult, CommandError> {
        let result = self.send(node, signed);
        self.run_for(Duration::from_secs(1));
        result.now_or_never().expect("the command has ended")
    }

    /// Also fails the requests that are waiting for a quorum, as Troxy does in the end.
    pub fn restore_quorum(&mut self) {
        self.without_quorum.clear();
        self.unanswered.clear();
        self.run_for(Duration::from_secs(2));
    }

    /// In each step every node has one turn, so the nodes' requests interleave.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.now += STEP;
            for node in 0..self.nodes.len() {
                let mut out = Effects::default();
                self.nodes[node].0.end_turn(self.now, &mut out);
                out.outputs.into_iter().for_each(|output| self.handle(node, output));
            }
        }
    }

    fn handle(&mut self, node: usize, output: AdminOutput) {
        let completion = match output {
            AdminOutput::Request(request) => match *request {
                GatewayRequest::Execute(_, reply) if self.without_quorum.contains(&node) => {
                    return self.unanswered.push(reply);
                }
                GatewayRequest::Execute(operation, reply) => reply.complete(self.apply(operation)),
                GatewayRequest::Status(reply) => reply.complete(Ok(self.status(node))),
                GatewayRequest::RefreshSettings(reply) => {
                    self.settings_refreshes += 1;
                    if let Some(stalled) = &mut self.stalled_refreshes {
                        return stalled.push(reply);
                    }
                    reply.complete(Ok(()))
                }
                _ => panic!("the model has no sites"),
            },
            AdminOutput::FetchAdministrators(key, reply) => {
                let is_peer =
                    |one: &usize| self.nodes[*one].1.lock().evidence().identity.node_key == key;
                let config = self.config((0..self.nodes.len()).find(is_peer).unwrap());
                reply.complete(Ok((config.revision, signers_of(&config.access))))
            }
            AdminOutput::FetchEvidence(_, reply) => {
                reply.complete(Err(CommandError::invalid("it does not answer")))
            }
            AdminOutput::Completed(completion) => return completion.deliver(),
            AdminOutput::Restart => return self.restarts += 1,
            AdminOutput::Update(_) => return,
            _ => panic!("the model has no ACME and no updates"),
        };
        let input = AdminInput::Completed(completion);
        self.nodes[node].0.handle_input(self.now, input, &mut Effects::default());
    }

    fn apply(&mut self, operation: AdminOperation) -> Result<AdminResponse, CommandError> {
        match operation {
            AdminOperation::GetConfig | AdminOperation::GetConfigAndTime => {
                Ok(AdminResponse::Config(self.stored.clone(), Some(0)))
            }
            AdminOperation::UpdateConfig(_) if self.conflicts > 0 => {
                self.conflicts -= 1;
                Ok(AdminResponse::Outdated)
            }
            AdminOperation::UpdateConfig(update)
                if update.config.revision == self.stored.revision + 1 =>
            {
                self.stored = update.config;
                self.audit_log.extend(update.audit_event);
                match std::mem::take(&mut self.loses_answer) {
                    true => Err(CommandError::unavailable("no quorum answered in time")),
                    false => Ok(AdminResponse::Done),
                }
            }
            AdminOperation::UpdateConfig(_) => Ok(AdminResponse::Outdated),
            other => panic!("the model does not have {other:?}"),
        }
    }

    fn status(&self, node: usize) -> NodeStatus {
        let keystore = self.nodes[node].1.lock();
        NodeStatus {
            node: NodeId(node as u8),
            mode: Mode::Native,
            term: 0,
            epoch: 1,
            phase: Phase::Voting,
            waiting_for: Vec::new(),
            alarms: Vec::new(),
            disk_error: None,
            storage: Default::default(),
            transfer: None,
            view: 0,
            leader: Some(NodeId(0)),
            changing_view: false,
            executed: 0,
            pillars: Vec::new(),
            proposal: None,
            release: keystore.evidence().identity.release.clone(),
            attestation: keystore.status().unwrap(),
        }
    }
}

fn open_keystore(administrator: PublicKey) -> Keystore {
    let secrets = HostSecrets { sealing: [1; 32], local_attestation: [2; 32] };
    let options = KeystoreOptions {
        sealed: None,
        administrator: Some(administrator),
        new_incarnation: &mut |salt| Ok(Incarnation(salt)),
        release: Release { version: "1".into(), level: LEVEL },
        link_key: PublicKey([0; 32]),
        replica: None,
        address_overrides: Default::default(),
    };
    let platform = Arc::new(Native { role: CompartmentRole::Single, secrets });
    Keystore::open(platform, EvidenceVerifier::INTEL, options).unwrap()
}
