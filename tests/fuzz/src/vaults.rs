//! Vaults for the targets that need a node's keys.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use troika_api::{
    Addresses, ClusterSpec, Directory, Isolation, Mode, Policy, PublicKey, Release, Role,
};
use troika_attest::{Beginning, Keystore, Verifier};
use troika_platform::sealing::Sealed;
use troika_platform::{HostSecrets, Native, SigningKey};
use troika_wire::level::LEVEL;
use troika_wire::{Digest, Incarnation, Protocol};

pub const OWNER_TOKEN: &str = "owner";

pub static ADMINISTRATOR: LazyLock<SigningKey> =
    LazyLock::new(|| SigningKey::from_seed(&[1; 32]).expect("any seed makes a key"));

/// The administrator has claimed it.
pub fn open(sealed: Option<&Sealed>) -> Keystore {
    let secrets = HostSecrets { sealing: [1; 32], siblings: [2; 32] };
    let beginning = Beginning {
        sealed,
        administrator: ADMINISTRATOR.public().ok(),
        name_start: &mut |salt| Ok(Incarnation(salt)),
        release: Release { version: "1".into(), level: LEVEL },
        link_key: PublicKey([0; 32]),
        replica: None,
        detours: BTreeMap::new(),
    };
    Keystore::open(Arc::new(Native { role: Role::Single, secrets }), Verifier::INTEL, beginning)
        .expect("the vault opens")
}

/// For a cluster of `founder` and two more nodes.
pub fn draft(founder: &Keystore) -> ClusterSpec {
    let members = [founder, &open(None), &open(None)].map(|one| one.evidence().clone());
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
        inheritance: None,
    }
}

pub fn member() -> Keystore {
    let (mut vault, administrator) = (open(None), ADMINISTRATOR.public().expect("it has a key"));
    let lineage = vault.found(draft(&vault), administrator).expect("the cluster is founded");
    vault.join(lineage, Directory::new(), None).expect("the founder joins");
    vault
}
