//! Keystores whose contents follow from the seed. A real bootstrap uses the platform's randomness,
//! which would reach the schedule through the cluster's id in every signed command.

use std::error::Error;
use std::sync::Arc;

use troika_api::backup::DataKeys;
use troika_api::{CompartmentRole, ConfigHistory, Genesis, Isolation, Mode, PublicKey, Release};
use troika_attest::{ClusterConfig, EvidenceVerifier, Keystore, KeystoreOptions};
use troika_platform::certificates::generate_tls_key;
use troika_platform::{HostSecrets, Native, SigningKey, sealing};
use troika_wire::level::LEVEL;
use troika_wire::term::Term;
use troika_wire::{Digest, Incarnation, NodeId, Protocol, Settings};

pub type SetupResult<T> = Result<T, Box<dyn Error>>;

pub struct Keystores {
    pub history: ConfigHistory,
    node_seeds: Vec<[u8; 32]>,
    /// Random, but no simulated message depends on it.
    tls_key_der: Vec<u8>,
}

impl Keystores {
    pub fn new(
        protocol: Protocol,
        settings: Settings,
        node_seeds: Vec<[u8; 32]>,
    ) -> SetupResult<Self> {
        let nodes = node_seeds.iter().map(|seed| SigningKey::from_seed(seed)?.public());
        let nodes = nodes.collect::<Result<_, _>>()?;
        let first_term = Term { number: 0, nodes, settings, secrets: "".into() };
        let genesis =
            Genesis { mode: Mode::Native, protocol, isolation: Isolation::Single, first_term };
        let history = ConfigHistory { genesis, handovers: Vec::new() };
        Ok(Self { history, node_seeds, tls_key_der: generate_tls_key()?.private_key_to_der()? })
    }

    /// Opens the keystore of a member that has sealed `config`.
    pub fn open(&self, node: NodeId, config: &ClusterConfig) -> SetupResult<Keystore> {
        let secrets = HostSecrets { sealing: [0; 32], local_attestation: [0; 32] };
        let platform = Native { role: CompartmentRole::Single, secrets };
        // These tuples have the stored format of the keystore's sealed state. Without a claimer,
        // the keystore does not seal itself again.
        let data_keys = DataKeys { tokens: [0; 32], wrapping_keys: vec![[0; 32]] };
        let secrets = ([0u8; 32], data_keys, Digest::default());
        let membership = (Some(secrets), &self.history, config, None::<String>);
        let (seed, claimer, version) = (self.node_seeds[node.index()], None::<PublicKey>, 0u16);
        let state = (seed, &self.tls_key_der, claimer, version, Some(membership));
        let options = KeystoreOptions {
            sealed: Some(&sealing::seal(&platform, &state)?),
            administrator: None,
            new_incarnation: &mut |salt| Ok(Incarnation(salt)),
            release: Release { version: String::new(), level: LEVEL },
            link_key: PublicKey([0; 32]),
            replica: None,
            address_overrides: Default::default(),
        };
        Ok(Keystore::open(Arc::new(platform), EvidenceVerifier::INTEL, options)?)
    }
}
