//! A term's secrets, encrypted for each of its nodes so that they can be sent and stored in public.

use serde::{Deserialize, Serialize};
use troika_api::backup::DataKeys;
use troika_api::{NodeIdentity, PublicKey, SealingLevel};
use troika_platform::{ExchangeKey, cipher, random};
use troika_wire::codec::{decode, encode};
use troika_wire::term::Term;
use troika_wire::{Digest, MacKey, NodeId, Settings};

use crate::{AttestError, ClusterConfig, Result, WrappingKeys};

#[derive(Clone, Serialize, Deserialize)]
pub struct Secrets {
    /// The term's MAC keys are derived from this.
    secret: [u8; 32],
    pub data_keys: DataKeys,
    /// The SHA-256 of the owner's token.
    pub owner_token: Digest,
}

#[derive(Serialize, Deserialize)]
pub struct WrappedSecrets {
    pub secrets: Secrets,
    /// Included so that a new node accepts the cluster's administrators, whoever claimed it.
    pub config: ClusterConfig,
}

#[derive(Serialize, Deserialize)]
struct EncryptedSecrets {
    sender: PublicKey,
    /// The key to `ciphertext`, wrapped for each node, by node id.
    keys: Vec<(SealingLevel, Vec<u8>)>,
    ciphertext: Vec<u8>,
}

impl Secrets {
    /// The new secret and the new wrapping key are random, so earlier secrets do not reveal them.
    pub fn generate(before: Option<DataKeys>, owner_token: Digest) -> Result<Self> {
        let mut data_keys =
            before.unwrap_or(DataKeys { tokens: random()?, wrapping_keys: Vec::new() });
        data_keys.wrapping_keys.push(random()?);
        Ok(Self { secret: random()?, data_keys, owner_token })
    }

    /// The term's secret as a MAC key. All trusted parts share it, and derive their keys from it.
    pub fn cluster_key(&self) -> MacKey {
        MacKey::new(&self.secret)
    }

    pub fn token_key(&self) -> MacKey {
        MacKey::new(&self.data_keys.tokens)
    }

    pub fn wrapping_keys(&self) -> WrappingKeys {
        WrappingKeys(self.data_keys.wrapping_keys.clone())
    }
}

impl WrappedSecrets {
    /// The caller must have verified the nodes' evidence.
    pub fn wrap(&self, nodes: &[&NodeIdentity], settings: Settings) -> Result<Term> {
        let (sender, key) = (ExchangeKey::generate()?, random()?);
        let node_keys = nodes.iter().map(|node| node.node_key).collect();
        let mut term =
            Term { number: self.config.term, nodes: node_keys, settings, secrets: "".into() };
        let context = context(&term);
        let wrap = |node: &&NodeIdentity| {
            let (level, persistent_key) = node.persistent_key;
            Ok((level, cipher::encrypt(&sender.agree(&persistent_key, context)?, &[], &key)?))
        };
        let encrypted = EncryptedSecrets {
            sender: sender.public()?,
            keys: nodes.iter().map(wrap).collect::<Result<_>>()?,
            ciphertext: cipher::encrypt(&key, &context.0, &encode(self))?,
        };
        term.secrets = encode(&encrypted).into();
        Ok(term)
    }

    pub fn unwrap(
        term: &Term,
        node: NodeId,
        persistent_key: impl FnOnce(SealingLevel) -> Result<ExchangeKey>,
    ) -> Result<Self> {
        let EncryptedSecrets { sender, keys, ciphertext } =
            decode(&term.secrets).or(Err(AttestError::WrongSecret))?;
        let (level, wrapped) = keys.get(node.index()).ok_or(AttestError::WrongSecret)?;
        let shared = persistent_key(*level)?.agree(&sender, context(term))?;
        let open = || {
            let key = cipher::decrypt(&shared, &[], wrapped)?.try_into().ok()?;
            decode(&cipher::decrypt(&key, &context(term).0, &ciphertext)?).ok()
        };
        open().ok_or(AttestError::WrongSecret)
    }
}

fn context(term: &Term) -> Digest {
    Digest::of("dowry", &(term.number, &term.nodes, term.settings))
}
