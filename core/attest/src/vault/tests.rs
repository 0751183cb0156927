use troika_api::Mode;
use troika_wire::{Digest, Settings};

use super::*;
use crate::Native;

const HOST: Native = Native { host_secret: [1; 32] };

struct Ceremony {
    administrator: SigningKey,
    vaults: Vec<Vault>,
    charter: Charter,
}

impl Ceremony {
    fn new() -> Self {
        let administrator = SigningKey::generate().unwrap();
        let open = |_| Vault::open(&HOST, administrator.public().unwrap(), None).unwrap();
        let vaults: Vec<Vault> = (0..3).map(open).collect();
        let charter = Charter {
            mode: Mode::Native,
            members: vaults.iter().map(|vault| vault.evidence().clone()).collect(),
            settings: Settings::default(),
            token_digest: Digest::default(),
        };
        Self { administrator, vaults, charter }
    }

    fn join(&mut self, node: usize, secret: &WrappedSecret) -> Result<bool, Error> {
        let chain = chain_of(&self.vaults[node]);
        self.vaults[node].join(self.charter.clone(), secret, chain)
    }

    fn restart(&mut self, node: usize) {
        let stranger = SigningKey::generate().unwrap().public().unwrap();
        let sealed = self.vaults[node].seal().unwrap();
        self.vaults[node] = Vault::open(&HOST, stranger, Some(&sealed)).unwrap();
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
    let refused = ceremony.vaults[1].join(ceremony.charter.clone(), &wrapped[1], foreign_chain);
    assert!(matches!(refused, Err(Error::WrongCertificate)));

    (0..3).for_each(|node| assert!(ceremony.join(node, &wrapped[node]).unwrap()));
    let secrets = [0, 1, 2].map(|node| ceremony.vaults[node].enrolment().unwrap().secret);
    assert_eq!(secrets, [secrets[0]; 3]);
    assert!(!ceremony.join(1, &wrapped[1]).unwrap());
    ceremony.charter.settings.pillars += 1;
    assert!(matches!(ceremony.join(1, &wrapped[1]), Err(Error::AlreadyMember)));
}

#[test]
fn a_restart_keeps_keys_cluster_and_administrator_but_not_the_incarnation() {
    let mut ceremony = Ceremony::new();
    let wrapped = ceremony.vaults[0].found(&ceremony.charter).unwrap();
    ceremony.join(0, &wrapped[0]).unwrap();
    (0..2).for_each(|node| ceremony.restart(node));

    let Outfit { seat, node_key, .. } = ceremony.vaults[0].outfit().unwrap().unwrap();
    let before = &ceremony.charter.members[0].identity;
    assert_eq!(node_key.public(), before.node_key.0);
    assert_ne!(seat.incarnation, before.incarnation);
    assert!(matches!(ceremony.join(1, &wrapped[1]), Err(Error::NotNamed)));

    let found = Command::Found { charter: ceremony.charter.clone() };
    let mut signed = ceremony.administrator.sign_command(found.clone()).unwrap();
    assert!(ceremony.vaults[0].authorize(signed.clone()).is_ok());
    signed.command = Command::Found { charter: Charter { mode: Mode::Sgx, ..ceremony.charter } };
    for forged in [signed, SigningKey::generate().unwrap().sign_command(found).unwrap()] {
        assert!(matches!(ceremony.vaults[0].authorize(forged), Err(Error::NotAdministrator)));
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
    assert!(refusal(|c| c.members[2] = c.members[1].clone()).contains("twice"));
    assert!(refusal(|c| c.members.clear()).contains("3, 5 or 7"));
    assert!(refusal(|c| c.members.swap(0, 1)).contains("first member"));
    assert!(refusal(|c| c.settings.pillars = 0).contains("pillars must be"));
}

#[test]
fn a_claim_to_be_an_enclave_is_not_taken_on_trust() {
    let Ceremony { vaults, .. } = Ceremony::new();
    let identity = Identity { mode: Mode::Sgx, ..vaults[0].evidence().identity.clone() };
    let signature = vaults[0].node_key.sign(report_of(&identity)).unwrap();
    let boast = Evidence { identity, signature, quote: vec![1] };
    assert!(matches!(verify_evidence(&boast, Mode::Sgx), Err(Error::UnsupportedMode(_))));
}

#[test]
fn damaged_or_newer_sealed_state_is_refused() {
    let Ceremony { vaults, administrator, .. } = Ceremony::new();
    let Sealed(bytes) = vaults[0].seal().unwrap();
    let open = |host: &Native, bytes: &[u8]| {
        Vault::open(host, administrator.public().unwrap(), Some(&Sealed(bytes.to_vec()))).err()
    };
    assert!(open(&HOST, &bytes).is_none());
    assert!(matches!(open(&Native { host_secret: [2; 32] }, &bytes), Some(Error::Unsealable)));
    for position in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[position] ^= 2;
        assert_eq!(
            matches!(open(&HOST, &flipped).unwrap(), Error::NewerFormat(_)),
            (6..8).contains(&position)
        );
        assert!(matches!(open(&HOST, &bytes[..position]), Some(Error::Unsealable)));
    }
}
