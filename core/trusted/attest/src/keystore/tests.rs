use std::time::SystemTime;

use troika_api::{
    Action, ClusterSpec, Command, Directory, Isolation, Mode, Policy, Role, SignedCommand,
};
use troika_control::start_config::{AttestationRequest, AttestationResult};
use troika_platform::{HostSecrets, Native};
use troika_wire::Settings;
use troika_wire::epoch::{EpochCertificate, EpochStart};
use troika_wire::term::Successor;

use super::*;
use crate::Refusal;

fn open(machine: u8, administrator: Option<&SigningKey>, sealed: Option<&Sealed>) -> Keystore {
    let secrets = HostSecrets { sealing: [machine; 32], siblings: [2; 32] };
    let beginning = Beginning {
        sealed,
        administrator: administrator.map(|key| key.public().unwrap()),
        name_start: &mut |salt| Ok(Incarnation(salt)),
        release: Release { version: "1".into(), level: 1 },
        link_key: PublicKey([0; 32]),
        replica: None,
        detours: BTreeMap::new(),
    };
    Keystore::open(Arc::new(Native { role: Role::Single, secrets }), Verifier::INTEL, beginning)
        .unwrap()
}

struct Ceremony {
    administrator: SigningKey,
    /// The last is not in the draft.
    vaults: Vec<Keystore>,
    draft: ClusterSpec,
}

impl Ceremony {
    fn new() -> Self {
        let administrator = SigningKey::generate().unwrap();
        let vaults: Vec<Keystore> = (0..4).map(|_| open(1, Some(&administrator), None)).collect();
        let draft = ClusterSpec {
            administrator_name: "admin".into(),
            mode: Mode::Native,
            protocol: Default::default(),
            isolation: Isolation::Single,
            policy: Policy::default(),
            members: vaults[..3].iter().map(|vault| vault.evidence().clone()).collect(),
            addresses: Directory::new(),
            settings: None,
            owner_token: Digest::default(),
            inheritance: None,
        };
        Self { administrator, vaults, draft }
    }

    fn found(&self) -> ConfigHistory {
        self.vaults[0].found(self.draft.clone(), self.administrator.public().unwrap()).unwrap()
    }

    fn formed() -> Self {
        let mut ceremony = Self::new();
        let lineage = ceremony.found();
        for vault in &mut ceremony.vaults {
            vault.join(lineage.clone(), Directory::new(), None).unwrap();
        }
        ceremony
    }

    fn restart(&mut self, node: usize) {
        self.vaults[node].stored = None;
        let sealed = self.vaults[node].seal_changes().unwrap().unwrap();
        self.vaults[node] = open(1, Some(&SigningKey::generate().unwrap()), Some(&sealed));
    }

    fn secret(&self, node: usize) -> Option<[u8; 32]> {
        Some(self.vaults[node].member()?.secrets.cluster_key().tag("probe").0)
    }

    fn policy_order(&self, key: &SigningKey, serial: u64, version_min: u16) -> SignedCommand {
        let cluster = self.vaults[0].member().map(|member| member.cluster);
        let policy = Policy { version_min, ..Policy::default() };
        let action = Action::SetPolicy { policy, without_quorum: true };
        SignedCommand::new(
            key,
            serde_json::to_string(&Command { cluster, serial, action }).unwrap(),
        )
        .unwrap()
    }
}

#[test]
fn every_member_gets_the_same_secret_once_also_after_a_restart_and_no_other_node_does() {
    let mut ceremony = Ceremony::new();
    let lineage = ceremony.found();
    ceremony.restart(1);
    let foreign = ceremony.vaults[2].https_certificate().unwrap().chain[0].to_pem().unwrap();
    let refused =
        ceremony.vaults[1].join(lineage.clone(), Directory::new(), String::from_utf8(foreign).ok());
    assert!(matches!(refused, Err(Error::WrongCertificate)));
    let mut altered = lineage.clone();
    altered.charter.first_term.nodes[1] = ceremony.vaults[3].evidence().identity.node_key;
    assert!(matches!(
        ceremony.vaults[3].join(altered, Directory::new(), None),
        Err(Error::WrongSecret)
    ));

    (0..4).for_each(|node| {
        ceremony.vaults[node].join(lineage.clone(), Directory::new(), None).unwrap()
    });
    let secret = ceremony.secret(0).unwrap();
    assert_eq!([1, 2, 3].map(|node| ceremony.secret(node)), [Some(secret), Some(secret), None]);
    let other = ceremony.found();
    assert!(matches!(
        ceremony.vaults[1].join(other, Directory::new(), None),
        Err(Error::AlreadyMember)
    ));
}

#[test]
fn a_member_obeys_the_clusters_administrators_and_not_the_host_that_claimed_it() {
    let (mut ceremony, host) = (Ceremony::new(), SigningKey::generate().unwrap());
    ceremony.vaults[0] = open(1, Some(&host), None);
    ceremony.draft.members[0] = ceremony.vaults[0].evidence().clone();
    let lineage = ceremony.found();
    ceremony.vaults[0].join(lineage, Directory::new(), None).unwrap();
    let authorize = |signed| ceremony.vaults[0].authorize(&signed).map(|authorized| authorized.by);
    assert!(matches!(authorize(ceremony.policy_order(&host, 1, 1)), Err(Error::NotAdministrator)));
    let genuine = ceremony.policy_order(&ceremony.administrator, 1, 1);
    let altered = SignedCommand {
        text: genuine.text.replace("\"serial\":1", "\"serial\":2"),
        ..genuine.clone()
    };
    assert!(matches!(authorize(altered), Err(Error::Unsigned)));
    assert_eq!(authorize(genuine).unwrap(), "admin");
}

#[test]
fn a_node_keeps_nothing_until_it_is_claimed_and_is_claimed_once() {
    let (mut vault, [first, second]) =
        (open(1, None, None), [PublicKey([1; 32]), PublicKey([2; 32])]);
    assert!(vault.seal_changes().unwrap().is_none());
    assert!(
        vault.claim(first).is_ok() && vault.claim(first).is_ok() && vault.claim(second).is_err()
    );
    let sealed = vault.seal_changes().unwrap().unwrap();

    let again = open(1, None, Some(&sealed));
    let [before, after] = [&vault, &again].map(|one| &one.evidence().identity);
    assert_eq!((after.node_key, again.standing()), (before.node_key, MembershipState::Claimed));
    assert_ne!(after.incarnation, before.incarnation);
    let mut moved = open(9, None, Some(&sealed));
    assert_eq!(moved.standing(), MembershipState::Unclaimed);
    moved.claim(second).unwrap();
    assert!(moved.seal_changes().unwrap().is_none());
}

#[test]
fn no_secret_is_drawn_for_a_bad_draft() {
    let Ceremony { vaults, draft, .. } = Ceremony::new();
    let refusal = |spoil: fn(&mut ClusterSpec)| {
        let mut draft = draft.clone();
        spoil(&mut draft);
        vaults[0].found(draft, PublicKey([1; 32])).unwrap_err().to_string()
    };
    assert!(refusal(|d| d.members[1].identity.lasting_key.1.0[0] ^= 1).contains("own key"));
    assert!(refusal(|d| d.mode = Mode::Sgx).contains("runs in native mode"));
    assert!(refusal(|d| d.isolation = Isolation::Split).contains("its isolation is single"));
    assert!(refusal(|d| d.members[2] = d.members[1].clone()).contains("twice"));
    assert!(refusal(|d| d.members.clear()).contains("3, 5 or 7"));
    assert!(
        refusal(|d| d.settings = Some(Settings { pillars: 0, ..Settings::default() }))
            .contains("pillars must be")
    );
    assert!(matches!(vaults[3].found(draft, PublicKey([1; 32])), Err(Error::NotNamed)));
}

#[test]
fn a_claim_to_be_an_enclave_is_not_taken_on_trust() {
    let Ceremony { vaults, .. } = Ceremony::new();
    let identity = Identity { mode: Mode::Sgx, ..vaults[0].evidence().identity.clone() };
    let signature = vaults[0].signing_key.sign(digest_of(&identity)).unwrap();
    let boast = Evidence { identity, signature, quote: vec![1], collateral: None };
    assert_eq!(Verifier::INTEL.read(&boast, SystemTime::now()).unwrap_err(), Refusal::NoCollateral);
}

#[test]
fn a_peer_must_show_its_own_evidence() {
    let mut ceremony = Ceremony::formed();
    for (peer, is_accepted) in [(1, true), (2, false), (9, false)] {
        let evidence = Box::new(ceremony.draft.members[1].clone());
        let finding =
            ceremony.vaults[0].answer(AttestationRequest::Examine(NodeId(peer), evidence));
        assert_eq!(matches!(finding, AttestationResult::Examined(Ok(()))), is_accepted);
    }
}

#[test]
fn a_handover_gives_a_new_secret_to_the_next_term_and_none_to_the_node_that_leaves() {
    let mut ceremony = Ceremony::formed();
    let (old, Member { roster, secrets, .. }) =
        (ceremony.secret(0), ceremony.vaults[0].member().unwrap());
    let locked = secrets.safe().lock("key", b"kept").unwrap();
    let government =
        ClusterConfig { term: 1, revision: 1, ..ceremony.vaults[0].first_government().unwrap() };
    let members = [0, 1, 3].map(|node| ceremony.vaults[node].evidence().clone());
    let term = ceremony.vaults[0]
        .draw_term(&government, &members, Settings::default(), None, SystemTime::now())
        .unwrap();
    let start = EpochStart {
        members: roster.genesis().members().moved_to(2, Default::default()),
        follows: Some(1),
        successor: Some(Box::new(Successor { term, epoch: 2 })),
    };
    let signatures: Vec<_> = (0..2)
        .map(|node| {
            (NodeId(node), ceremony.vaults[usize::from(node)].node_key().sign(&roster, &start))
        })
        .collect();
    for vault in &mut ceremony.vaults {
        let signed_by = |count| {
            vec![EpochCertificate { start: start.clone(), signatures: signatures[..count].into() }]
        };
        assert_eq!(
            [1, 2, 2].map(|count| vault.follow_handovers(signed_by(count)).unwrap()),
            [false, true, false]
        );
    }
    let new = ceremony.secret(0);
    assert!(new.is_some() && new != old);
    assert_eq!([1, 2, 3].map(|node| ceremony.secret(node)), [new, None, new]);
    assert_eq!(ceremony.vaults[2].standing(), MembershipState::Removed);
    let safe = ceremony.vaults[3].member().unwrap().secrets.safe();
    assert_eq!(safe.unlock("key", &locked).unwrap(), b"kept");
    assert!(secrets.safe().unlock("key", &safe.lock("key", b"later").unwrap()).is_err());
}

#[test]
fn an_order_needs_a_higher_serial_outlives_a_restart_and_falls_with_its_signer() {
    let mut ceremony = Ceremony::formed();
    let orders = [(2, 7), (2, 1), (1, 1)]
        .map(|(serial, version)| ceremony.policy_order(&ceremony.administrator, serial, version));
    let mut elsewhere = Ceremony::formed();
    elsewhere.vaults[0].adopt(ceremony.vaults[0].first_government().unwrap());
    assert!(matches!(elsewhere.vaults[0].take_order(&orders[0]), Err(Error::OtherCluster)));

    ceremony.vaults[0].take_order(&orders[0]).unwrap();
    ceremony.restart(0);
    let vault = &mut ceremony.vaults[0];
    assert!(vault.take_order(&orders[0]).is_ok());
    assert!(
        orders[1..].iter().all(|order| matches!(vault.take_order(order), Err(Error::Stale { .. })))
    );
    let mut voted = ClusterConfig { revision: 1, ..vault.first_government().unwrap() };
    vault.adopt(voted.clone());
    assert_eq!(vault.status().unwrap().in_force.policy.version_min, 7);
    voted.statutes.administrators[0].key = PublicKey([1; 32]);
    vault.adopt(voted);
    assert_eq!(vault.status().unwrap().in_force.policy.version_min, 0);
}

#[test]
fn a_broker_can_neither_put_a_refusal_on_record_nor_keep_a_peer_out() {
    let Ceremony { mut vaults, .. } = Ceremony::formed();
    let genuine = Box::new(vaults[1].evidence().clone());
    let forged =
        Box::new(Evidence { signature: vaults[2].evidence().signature, ..*genuine.clone() });
    assert!(AttestationRequest::Note(NodeId(1), Ok(())).off_record().is_none());

    let by_broker = AttestationRequest::Examine(NodeId(1), forged).off_record().unwrap();
    assert!(matches!(vaults[0].answer(by_broker), AttestationResult::Examined(Err(_))));
    assert!(vaults[0].status().unwrap().refused.is_empty());
    assert!(matches!(
        vaults[0].answer(AttestationRequest::Examine(NodeId(1), genuine)),
        AttestationResult::Examined(Ok(()))
    ));
}

#[test]
fn the_word_for_an_imported_key_holds_for_one_cluster_only() {
    let own = Ceremony::formed().vaults[0].site_evidence(Some(b"key")).unwrap();
    let other = Ceremony::formed().vaults[0].site_evidence(None).unwrap();
    assert!(is_imported_key(&own, b"key") && !is_imported_key(&own, b"another"));
    let claimed =
        troika_api::SiteEvidence { cluster: other.cluster, lineage: other.lineage, ..own };
    assert!(!is_imported_key(&claimed, b"key"));
}
