use troika_api::briefing::{Finding, Inquiry, Papers};
use troika_api::control::HostSecrets;
use troika_api::{Isolation, Mode, Policy, Role, WrappedSecret};
use troika_platform::Native;
use troika_wire::{Digest, Settings};

use super::*;
use crate::{Keeper, Refusal};

fn open(administrator: &SigningKey, sealed: Option<&Sealed>) -> Vault {
    let secrets = HostSecrets { sealing: [1; 32], siblings: [2; 32] };
    let (host, key) =
        (Arc::new(Native { role: Role::Single, secrets }), administrator.public().unwrap());
    Vault::open(host, Verifier::INTEL, key, sealed, PublicKey([0; 32]), None).unwrap()
}

struct Ceremony {
    administrator: SigningKey,
    vaults: Vec<Vault>,
    charter: Charter,
}

impl Ceremony {
    fn new() -> Self {
        let administrator = SigningKey::generate().unwrap();
        let vaults: Vec<Vault> = (0..3).map(|_| open(&administrator, None)).collect();
        let charter = Charter {
            administrator: administrator.public().unwrap(),
            mode: Mode::Native,
            isolation: Isolation::Single,
            policy: Policy::default(),
            members: vaults.iter().map(|vault| vault.evidence().clone()).collect(),
            settings: Settings::default(),
            token_digest: Digest::default(),
        };
        Self { administrator, vaults, charter }
    }

    fn join(&mut self, node: usize, secret: &WrappedSecret) -> Result<bool, Error> {
        let chain = chain_of(&self.vaults[node]);
        self.vaults[node].join(&self.charter, secret, &chain)
    }

    fn restart(&mut self, node: usize) {
        let stranger = SigningKey::generate().unwrap();
        let sealed = self.vaults[node].seal().unwrap();
        self.vaults[node] = open(&stranger, Some(&sealed));
    }
}

fn chain_of(vault: &Vault) -> String {
    String::from_utf8(vault.https_certificate().unwrap().chain[0].to_pem().unwrap()).unwrap()
}

#[test]
fn every_member_gets_the_same_secret_once() {
    let mut ceremony = Ceremony::new();
    let wrapped = ceremony.vaults[0].found(&ceremony.charter).unwrap();
    assert!(matches!(ceremony.join(1, &wrapped[2]), Err(Error::WrongSecret)));
    let foreign_chain = chain_of(&ceremony.vaults[2]);
    let refused = ceremony.vaults[1].join(&ceremony.charter, &wrapped[1], &foreign_chain);
    assert!(matches!(refused, Err(Error::WrongCertificate)));

    let again = ceremony.vaults[0].found(&ceremony.charter).unwrap();
    for (node, secret) in [&wrapped[0], &wrapped[1], &again[2]].into_iter().enumerate() {
        assert!(ceremony.join(node, secret).unwrap());
    }
    let secrets = [0, 1, 2].map(|node| ceremony.vaults[node].enrolment().unwrap().secret);
    assert_eq!(secrets, [secrets[0]; 3]);
    assert!(!ceremony.join(1, &wrapped[1]).unwrap());
    ceremony.charter.settings.pillars += 1;
    assert!(matches!(ceremony.join(1, &wrapped[1]), Err(Error::AlreadyMember)));
}

#[test]
fn a_node_that_obeys_its_host_gets_no_secret() {
    let mut ceremony = Ceremony::new();
    ceremony.vaults[1] = open(&SigningKey::generate().unwrap(), None);
    ceremony.charter.members[1] = ceremony.vaults[1].evidence().clone();
    let wrapped = ceremony.vaults[0].found(&ceremony.charter).unwrap();
    assert!(matches!(ceremony.join(1, &wrapped[1]), Err(Error::OtherAdministrator)));
}

#[test]
fn a_restart_keeps_keys_cluster_and_administrator_but_not_the_incarnation() {
    let mut ceremony = Ceremony::new();
    let wrapped = ceremony.vaults[0].found(&ceremony.charter).unwrap();
    ceremony.join(0, &wrapped[0]).unwrap();
    (0..2).for_each(|node| ceremony.restart(node));

    let vault = &ceremony.vaults[0];
    assert_eq!(vault.enrolment().unwrap().charter, ceremony.charter);
    let before = &ceremony.charter.members[0].identity;
    assert_eq!(vault.node_key().public(), before.node_key.0);
    assert_ne!(vault.evidence().identity.incarnation, before.incarnation);
    assert!(matches!(ceremony.join(1, &wrapped[1]), Err(Error::NotNamed)));

    let found = Command::Found { charter: ceremony.charter.clone() };
    let mut signed = ceremony.administrator.sign_command(found.clone()).unwrap();
    assert!(ceremony.vaults[0].authorize(&signed).is_ok());
    signed.command = Command::Found { charter: Charter { mode: Mode::Sgx, ..ceremony.charter } };
    for forged in [signed, SigningKey::generate().unwrap().sign_command(found).unwrap()] {
        assert!(matches!(ceremony.vaults[0].authorize(&forged), Err(Error::NotAdministrator)));
    }
}

#[test]
fn no_secret_is_drawn_for_a_bad_charter() {
    let Ceremony { vaults, charter, .. } = Ceremony::new();
    let refusal = |spoil: fn(&mut Charter)| {
        let mut charter = charter.clone();
        spoil(&mut charter);
        vaults[0].found(&charter).unwrap_err().to_string()
    };
    assert!(refusal(|c| c.members[1].identity.exchange_key.0[0] ^= 1).contains("own key"));
    assert!(refusal(|c| c.mode = Mode::Sgx).contains("runs in native mode"));
    assert!(refusal(|c| c.isolation = Isolation::Split).contains("its isolation is single"));
    assert!(refusal(|c| c.members[2] = c.members[1].clone()).contains("twice"));
    assert!(refusal(|c| c.members.clear()).contains("3, 5 or 7"));
    assert!(refusal(|c| c.members.swap(0, 1)).contains("first member"));
    assert!(refusal(|c| c.settings.pillars = 0).contains("pillars must be"));
}

#[test]
fn a_claim_to_be_an_enclave_is_not_taken_on_trust() {
    let Ceremony { vaults, .. } = Ceremony::new();
    let identity = Identity { mode: Mode::Sgx, ..vaults[0].evidence().identity.clone() };
    let signature = vaults[0].node_key.sign(digest_of(&identity)).unwrap();
    let boast = Evidence { identity, signature, quote: vec![1], collateral: None };
    let read = Verifier::INTEL.read(&boast, std::time::SystemTime::now());
    assert_eq!(read.unwrap_err(), Refusal::NoCollateral);
}

#[test]
fn a_peer_must_show_its_own_evidence() {
    let mut ceremony = Ceremony::new();
    let wrapped = ceremony.vaults[0].found(&ceremony.charter).unwrap();
    ceremony.join(0, &wrapped[0]).unwrap();
    for (peer, is_accepted) in [(1, true), (2, false), (9, false)] {
        let papers = Papers { evidence: ceremony.charter.members[1].clone(), policy: None };
        let inquiry = Inquiry::Examine(NodeId(peer), Box::new(papers));
        let finding = ceremony.vaults[0].answer(inquiry);
        assert_eq!(matches!(finding, Finding::Examined(Ok(()))), is_accepted);
    }
}

#[test]
fn a_node_learns_a_later_policy_from_a_peers_papers_and_keeps_it_against_an_earlier() {
    let mut ceremony = Ceremony::new();
    let wrapped = ceremony.vaults[0].found(&ceremony.charter).unwrap();
    (0..3).for_each(|node| assert!(ceremony.join(node, &wrapped[node]).unwrap()));
    let Ceremony { administrator, vaults, charter } = ceremony;
    let keepers: Vec<_> = vaults.into_iter().map(|vault| Keeper::new(vault, drop)).collect();
    for serial in [1, 2] {
        let order = PolicyOrder { cluster: charter.digest(), serial, policy: Policy::default() };
        let signed = administrator.sign_command(Command::SetPolicy(order)).unwrap();
        keepers[serial as usize].set_policy(&signed).unwrap();
    }
    for peer in [2, 1] {
        let Finding::OwnPapers(papers) = keepers[usize::from(peer)].answer(Inquiry::OwnPapers)
        else {
            panic!("no papers");
        };
        keepers[0].answer(Inquiry::Examine(NodeId(peer), papers));
        assert_eq!(keepers[0].vault().status().unwrap().in_force.serial, 2);
    }
}

#[test]
fn a_policy_needs_the_administrator_this_cluster_and_a_higher_serial_and_outlives_a_restart() {
    let mut ceremony = Ceremony::new();
    let wrapped = ceremony.vaults[0].found(&ceremony.charter).unwrap();
    ceremony.join(0, &wrapped[0]).unwrap();
    let (key, cluster) = (ceremony.administrator.clone(), ceremony.charter.digest());
    let order = |key: &SigningKey, cluster, serial, version_min| {
        let policy = Policy { version_min, ..Policy::default() };
        key.sign_command(Command::SetPolicy(PolicyOrder { cluster, serial, policy })).unwrap()
    };
    assert!(ceremony.vaults[0].set_policy(&order(&key, cluster, 2, 7)).unwrap());
    ceremony.restart(0);

    let mut set = |signed| ceremony.vaults[0].set_policy(&signed);
    assert!(!set(order(&key, cluster, 2, 7)).unwrap());
    assert!(matches!(set(order(&key, cluster, 2, 1)), Err(Error::StalePolicy { .. })));
    assert!(matches!(set(order(&key, cluster, 1, 1)), Err(Error::StalePolicy { .. })));
    assert!(matches!(set(order(&key, Digest::default(), 3, 1)), Err(Error::ForeignPolicy)));
    let stranger = SigningKey::generate().unwrap();
    assert!(matches!(set(order(&stranger, cluster, 3, 1)), Err(Error::NotAdministrator)));
    assert_eq!(ceremony.vaults[0].status().unwrap().in_force.policy.version_min, 7);
}
