//! Builds keystores for the targets that need a node's keys.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use troika_api::{
    AddressBook, Addresses, ClusterSpec, CompartmentRole, Isolation, Mode, Policy, PublicKey,
    Release,
};
use troika_attest::{EvidenceVerifier, Keystore, KeystoreOptions};
use troika_platform::sealing::Sealed;
use troika_platform::{HostSecrets, Native, SigningKey};
use troika_wire::level::LEVEL;
use troika_wire::{Digest, Incarnation, Protocol};

pub const OWNER_TOKEN: &str = "owner";

pub static ADMINISTRATOR: LazyLock<SigningKey> =
    LazyLock::new(|| SigningKey::from_seed(&[1; 32]).expect("any seed makes a key"));

/// Opens the keystore of a node that the administrator has claimed.
pub fn open(sealed: Option<&Sealed>) -> Keystore {
    let secrets = HostSecrets { sealing: [1; 32], local_attestation: [2; 32] };
    let beginning = KeystoreOptions {
        sealed,
        administrator: ADMINISTRATOR.public().ok(),
        new_incarnation: &mut |salt| Ok(Incarnation(salt)),
        release: Release { version: "1".into(), level: LEVEL },
        link_key: PublicKey([0; 32]),
        replica: None,
        address_overrides: BTreeMap::new(),
    };
    Keystore::open(
        Arc::new(Native { role: CompartmentRole::Single, secrets }),
        EvidenceVerifier::INTEL,
        beginning,
    )
    .expect("the keystore opens")
}

/// Describes a cluster of `first_node` and two new nodes.
pub fn cluster_spec(first_node: &Keystore) -> ClusterSpec {
    let members = [first_node, &open(None), &open(None)].map(|one| one.evidence().clone());
    let addresses = Addresses { peer: "a:1".into(), ..Addresses::default() };
    ClusterSpec {
        administrator_name: "admin".into(),
        mode: Mode::Native,
        protocol: Protocol::Hybster,
        isolation: Isolation::Single,
        policy: Policy::default(),
        addresses: members.iter().map(|one| (one.identity.node_key, addresses.clone())).collect(),
        members: members.into(),
        settings: None,
        owner_token: Digest::of_bytes(OWNER_TOKEN.as_bytes()),
        restore_keys: None,
    }
}

pub fn member() -> Keystore {
    let (mut keystore, administrator) = (open(None), ADMINISTRATOR.public().expect("it has a key"));
    let history =
        keystore.bootstrap(cluster_spec(&keystore), administrator).expect("bootstrap succeeds");
    keystore.join(history, AddressBook::new(), None).expect("the first node joins");
    keystore
}
