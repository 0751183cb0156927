use std::time::SystemTime;

use troika_api::{
    AddressBook, AdminAction, AdminCommand, ClusterSpec, CompartmentRole, Isolation, Mode, Policy,
    SignedCommand,
};
use troika_control::start_config::{AttestationRequest, AttestationResult};
use troika_platform::{HostSecrets, Native};
use troika_wire::Settings;
use troika_wire::epoch::{EpochCertificate, EpochStart};
use troika_wire::term::Successor;

use super::*;
use crate::EvidenceError;

fn open(machine: u8, administrator: Option<&SigningKey>, sealed: Option<&Sealed>) -> Keystore {
    let secrets = HostSecrets { sealing: [machine; 32], local_attestation: [2; 32] };
    let options = KeystoreOptions {
        sealed,
        administrator: administrator.map(|key| key.public().unwrap()),
        new_incarnation: &mut |salt| Ok(Incarnation(salt)),
        release: Release { version: "1".into(), level: 1 },
        link_key: PublicKey([0; 32]),
        replica: None,
        address_overrides: BTreeMap::new(),
    };
    Keystore::open(
        Arc::new(Native { role: CompartmentRole::Single, secrets }),
        EvidenceVerifier::INTEL,
        options,
    )
    .unwrap()
}

struct TestCluster {
    administrator: SigningKey,
    /// The last node is not in the spec.
    keystores: Vec<Keystore>,
    spec: ClusterSpec,
}

impl TestCluster {
    fn new() -> Self {
        let administrator = SigningKey::generate().unwrap();
        let keystores: Vec<Keystore> =
            (0..4).map(|_| open(1, Some(&administrator), None)).collect();
        let spec = ClusterSpec {
            administrator_name: "admin".into(),
            mode: Mode::Native,
            protocol: Default::default(),
            isolation: Isolation::Single,
            policy: Policy::default(),
            members: keystores[..3].iter().map(|keystore| keystore.evidence().clone()).collect(),
            addresses: AddressBook::new(),
            settings: None,
            owner_token: Digest::default(),
            restore_keys: None,
        };
        Self { administrator, keystores, spec }
    }

    fn bootstrap(&self) -> ConfigHistory {
        self.keystores[0]
            .bootstrap(self.spec.clone(), self.administrator.public().unwrap())
            .unwrap()
    }

    fn formed() -> Self {
        let mut cluster = Self::new();
        let history = cluster.bootstrap();
        for keystore in &mut cluster.keystores {
            keystore.join(history.clone(), AddressBook::new(), None).unwrap();
        }
        cluster
    }

    fn restart(&mut self, node: usize) {
        self.keystores[node].stored = None;
        let sealed = self.keystores[node].seal_changes().unwrap().unwrap();
        self.keystores[node] = open(1, Some(&SigningKey::generate().unwrap()), Some(&sealed));
    }

    fn secret(&self, node: usize) -> Option<[u8; 32]> {
        Some(self.keystores[node].member()?.secrets.cluster_key().tag("probe").0)
    }

    fn policy_command(&self, key: &SigningKey, serial: u64, version_min: u16) -> SignedCommand {
        let cluster = self.keystores[0].member().map(|member| member.cluster);
        let policy = Policy { version_min, ..Policy::default() };
        let action = AdminAction::SetPolicy { policy, without_quorum: true };
        SignedCommand::new(
            key,
            serde_json::to_string(&AdminCommand { cluster, serial, action }).unwrap(),
        )
        .unwrap()
    }
}

#[test]
fn every_member_gets_the_same_secret_once_also_after_a_restart_and_no_other_node_does() {
    let mut cluster = TestCluster::new();
    let history = cluster.bootstrap();
    cluster.restart(1);
    let foreign = cluster.keystores[2].https_certificate().unwrap().chain[0].to_pem().unwrap();
    let refused = cluster.keystores[1].join(
        history.clone(),
        AddressBook::new(),
        String::from_utf8(foreign).ok(),
    );
    assert!(matches!(refused, Err(AttestError::WrongCertificate)));
    let mut altered = history.clone();
    altered.genesis.first_term.nodes[1] = cluster.keystores[3].evidence().identity.node_key;
    assert!(matches!(
        cluster.keystores[3].join(altered, AddressBook::new(), None),
        Err(AttestError::WrongSecret)
    ));

    (0..4).for_each(|node| {
        cluster.keystores[node].join(history.clone(), AddressBook::new(), None).unwrap()
    });
    let secret = cluster.secret(0).unwrap();
    assert_eq!([1, 2, 3].map(|node| cluster.secret(node)), [Some(secret), Some(secret), None]);
    let other = cluster.bootstrap();
    assert!(matches!(
        cluster.keystores[1].join(other, AddressBook::new(), None),
        Err(AttestError::AlreadyMember)
    ));
}

#[test]
fn a_member_authorizes_the_cluster_administrators_and_not_the_host_that_claimed_it() {
    let (mut cluster, host) = (TestCluster::new(), SigningKey::generate().unwrap());
    cluster.keystores[0] = open(1, Some(&host), None);
    cluster.spec.members[0] = cluster.keystores[0].evidence().clone();
    let history = cluster.bootstrap();
    cluster.keystores[0].join(history, AddressBook::new(), None).unwrap();
    let authorize =
        |signed| cluster.keystores[0].authorize(&signed).map(|authorized| authorized.by);
    assert!(matches!(
        authorize(cluster.policy_command(&host, 1, 1)),
        Err(AttestError::NotAdministrator)
    ));
    let genuine = cluster.policy_command(&cluster.administrator, 1, 1);
    let altered = SignedCommand {
        text: genuine.text.replace("\"serial\":1", "\"serial\":2"),
        ..genuine.clone()
    };
    assert!(matches!(authorize(altered), Err(AttestError::Unsigned)));
    assert_eq!(authorize(genuine).unwrap(), "admin");
}

#[test]
fn a_node_keeps_nothing_until_it_is_claimed_and_is_claimed_once() {
    let (mut keystore, [first, second]) =
        (open(1, None, None), [PublicKey([1; 32]), PublicKey([2; 32])]);
    assert!(keystore.seal_changes().unwrap().is_none());
    assert!(
        keystore.claim(first).is_ok()
            && keystore.claim(first).is_ok()
            && keystore.claim(second).is_err()
    );
    let sealed = keystore.seal_changes().unwrap().unwrap();

    let again = open(1, None, Some(&sealed));
    let [before, after] = [&keystore, &again].map(|one| &one.evidence().identity);
    assert_eq!(
        (after.node_key, again.membership_state()),
        (before.node_key, MembershipState::Claimed)
    );
    assert_ne!(after.incarnation, before.incarnation);
    let mut moved = open(9, None, Some(&sealed));
    assert_eq!(moved.membership_state(), MembershipState::Unclaimed);
    moved.claim(second).unwrap();
    assert!(moved.seal_changes().unwrap().is_none());
}

#[test]
fn bootstrap_rejects_an_invalid_spec() {
    let TestCluster { keystores, spec, .. } = TestCluster::new();
    let error_of = |corrupt: fn(&mut ClusterSpec)| {
        let mut spec = spec.clone();
        corrupt(&mut spec);
        keystores[0].bootstrap(spec, PublicKey([1; 32])).unwrap_err().to_string()
    };
    assert!(error_of(|d| d.members[1].identity.persistent_key.1.0[0] ^= 1).contains("own key"));
    assert!(error_of(|d| d.mode = Mode::Sgx).contains("runs in native mode"));
    assert!(error_of(|d| d.isolation = Isolation::Split).contains("its isolation is single"));
    assert!(error_of(|d| d.members[2] = d.members[1].clone()).contains("twice"));
    assert!(error_of(|d| d.members.clear()).contains("3, 5 or 7"));
    assert!(
        error_of(|d| d.settings = Some(Settings { pillars: 0, ..Settings::default() }))
            .contains("pillars must be")
    );
    assert!(matches!(keystores[3].bootstrap(spec, PublicKey([1; 32])), Err(AttestError::NotNamed)));
}

#[test]
fn sgx_evidence_without_collateral_is_rejected() {
    let TestCluster { keystores, .. } = TestCluster::new();
    let identity = NodeIdentity { mode: Mode::Sgx, ..keystores[0].evidence().identity.clone() };
    let signature = keystores[0].signing_key.sign(identity_digest(&identity)).unwrap();
    let unproven = Evidence { identity, signature, quote: vec![1], collateral: None };
    assert_eq!(
        EvidenceVerifier::INTEL.verify_evidence(&unproven, SystemTime::now()).unwrap_err(),
        EvidenceError::NoCollateral
    );
}

#[test]
fn a_peer_must_show_its_own_evidence() {
    let mut cluster = TestCluster::formed();
    for (peer, is_accepted) in [(1, true), (2, false), (9, false)] {
        let evidence = Box::new(cluster.spec.members[1].clone());
        let result =
            cluster.keystores[0].handle_request(AttestationRequest::Verify(NodeId(peer), evidence));
        assert_eq!(matches!(result, AttestationResult::Verified(Ok(()))), is_accepted);
    }
}

#[test]
fn a_handover_gives_a_new_secret_to_the_next_term_and_none_to_the_node_that_leaves() {
    let mut cluster = TestCluster::formed();
    let (old, Member { member_keys, secrets, .. }) =
        (cluster.secret(0), cluster.keystores[0].member().unwrap());
    let wrapped = secrets.wrapping_keys().wrap("key", b"kept").unwrap();
    let config =
        ClusterConfig { term: 1, revision: 1, ..cluster.keystores[0].initial_config().unwrap() };
    let members = [0, 1, 3].map(|node| cluster.keystores[node].evidence().clone());
    let term = cluster.keystores[0]
        .create_term(&config, &members, Settings::default(), None, SystemTime::now())
        .unwrap();
    let start = EpochStart {
        members: member_keys.genesis().members().moved_to(2, Default::default()),
        follows: Some(1),
        successor: Some(Box::new(Successor { term, epoch: 2 })),
    };
    let signatures: Vec<_> = (0..2)
        .map(|node| {
            (
                NodeId(node),
                cluster.keystores[usize::from(node)].node_key().sign(&member_keys, &start),
            )
        })
        .collect();
    for keystore in &mut cluster.keystores {
        let signed_by = |count| {
            vec![EpochCertificate { start: start.clone(), signatures: signatures[..count].into() }]
        };
        assert_eq!(
            [1, 2, 2].map(|count| keystore.apply_handovers(signed_by(count)).unwrap()),
            [false, true, false]
        );
    }
    let new = cluster.secret(0);
    assert!(new.is_some() && new != old);
    assert_eq!([1, 2, 3].map(|node| cluster.secret(node)), [new, None, new]);
    assert_eq!(cluster.keystores[2].membership_state(), MembershipState::Removed);
    let wrapping_keys = cluster.keystores[3].member().unwrap().secrets.wrapping_keys();
    assert_eq!(wrapping_keys.unwrap("key", &wrapped).unwrap(), b"kept");
    assert!(
        secrets
            .wrapping_keys()
            .unwrap("key", &wrapping_keys.wrap("key", b"later").unwrap())
            .is_err()
    );
}

#[test]
fn a_quorumless_command_needs_a_higher_serial_survives_a_restart_and_is_dropped_with_its_signer() {
    let mut cluster = TestCluster::formed();
    let commands = [(2, 7), (2, 1), (1, 1)]
        .map(|(serial, version)| cluster.policy_command(&cluster.administrator, serial, version));
    let mut elsewhere = TestCluster::formed();
    elsewhere.keystores[0].adopt_config(cluster.keystores[0].initial_config().unwrap());
    assert!(matches!(
        elsewhere.keystores[0].apply_without_quorum(&commands[0]),
        Err(AttestError::OtherCluster)
    ));

    cluster.keystores[0].apply_without_quorum(&commands[0]).unwrap();
    cluster.restart(0);
    let keystore = &mut cluster.keystores[0];
    assert!(keystore.apply_without_quorum(&commands[0]).is_ok());
    assert!(commands[1..].iter().all(|command| matches!(
        keystore.apply_without_quorum(command),
        Err(AttestError::Stale { .. })
    )));
    let mut voted = ClusterConfig { revision: 1, ..keystore.initial_config().unwrap() };
    keystore.adopt_config(voted.clone());
    assert_eq!(keystore.status().unwrap().in_force.policy.version_min, 7);
    voted.access.administrators[0].key = PublicKey([1; 32]);
    keystore.adopt_config(voted);
    assert_eq!(keystore.status().unwrap().in_force.policy.version_min, 0);
}

#[test]
fn a_broker_can_neither_record_a_rejection_nor_block_a_peer() {
    let TestCluster { mut keystores, .. } = TestCluster::formed();
    let genuine = Box::new(keystores[1].evidence().clone());
    let forged =
        Box::new(Evidence { signature: keystores[2].evidence().signature, ..*genuine.clone() });
    assert!(AttestationRequest::RecordVerdict(NodeId(1), Ok(())).unrecorded().is_none());

    let by_broker = AttestationRequest::Verify(NodeId(1), forged).unrecorded().unwrap();
    assert!(matches!(keystores[0].handle_request(by_broker), AttestationResult::Verified(Err(_))));
    assert!(keystores[0].status().unwrap().refused.is_empty());
    assert!(matches!(
        keystores[0].handle_request(AttestationRequest::Verify(NodeId(1), genuine)),
        AttestationResult::Verified(Ok(()))
    ));
}

#[test]
fn an_imported_key_signature_is_valid_for_one_cluster_only() {
    let own = TestCluster::formed().keystores[0].site_evidence(Some(b"key")).unwrap();
    let other = TestCluster::formed().keystores[0].site_evidence(None).unwrap();
    assert!(is_imported_key(&own, b"key") && !is_imported_key(&own, b"another"));
    let claimed =
        troika_api::SiteEvidence { cluster: other.cluster, history: other.history, ..own };
    assert!(!is_imported_key(&claimed, b"key"));
}
