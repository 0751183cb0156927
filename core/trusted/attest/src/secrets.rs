//! What a term gives each of its nodes, encrypted so that it can travel in the open.

use serde::{Deserialize, Serialize};
use troika_api::backup::DataKeys;
use troika_api::{Identity, PublicKey, SealingLevel};
use troika_platform::{ExchangeKey, cipher, random};
use troika_wire::codec::{decode, encode};
use troika_wire::term::Term;
use troika_wire::{Digest, MacKey, NodeId, Settings};

use crate::{ClusterConfig, Error, WrappingKeys};

#[derive(Clone, Serialize, Deserialize)]
pub struct Secrets {
    /// Everything that speaks in the term's name comes from it.
    secret: [u8; 32],
    pub data_keys: DataKeys,
    /// Its SHA-256.
    pub owner_token: Digest,
}

#[derive(Serialize, Deserialize)]
pub struct WrappedSecrets {
    pub secrets: Secrets,
    /// So that a new node obeys the cluster's administrators, whoever claimed it.
    pub government: ClusterConfig,
}

#[derive(Serialize, Deserialize)]
struct Parcel {
    sender: PublicKey,
    /// By node id: the key to the dowry.
    keys: Vec<(SealingLevel, Vec<u8>)>,
    dowry: Vec<u8>,
}

impl Secrets {
    /// Nothing that came before gives the new secret, or the new key of the safe.
    pub fn draw(before: Option<DataKeys>, owner_token: Digest) -> Result<Self, Error> {
        let mut data_keys = before.unwrap_or(DataKeys { tokens: random()?, safes: Vec::new() });
        data_keys.safes.push(random()?);
        Ok(Self { secret: random()?, data_keys, owner_token })
    }

    pub fn cluster_key(&self) -> MacKey {
        MacKey::new(&self.secret)
    }

    pub fn token_key(&self) -> MacKey {
        MacKey::new(&self.data_keys.tokens)
    }

    pub fn safe(&self) -> WrappingKeys {
        WrappingKeys(self.data_keys.safes.clone())
    }
}

impl WrappedSecrets {
    /// The caller has examined the nodes.
    pub fn wrap(&self, nodes: &[&Identity], settings: Settings) -> Result<Term, Error> {
        let (sender, key) = (ExchangeKey::generate()?, random()?);
        let node_keys = nodes.iter().map(|node| node.node_key).collect();
        let mut term =
            Term { number: self.government.term, nodes: node_keys, settings, secrets: "".into() };
        let context = context(&term);
        let wrap = |node: &&Identity| {
            let (level, lasting_key) = node.lasting_key;
            Ok((level, cipher::encrypt(&sender.agree(&lasting_key, context)?, &[], &key)?))
        };
        let parcel = Parcel {
            sender: sender.public()?,
            keys: nodes.iter().map(wrap).collect::<Result<_, Error>>()?,
            dowry: cipher::encrypt(&key, &context.0, &encode(self))?,
        };
        term.secrets = encode(&parcel).into();
        Ok(term)
    }

    pub fn unwrap(
        term: &Term,
        node: NodeId,
        lasting_key: impl FnOnce(SealingLevel) -> Result<ExchangeKey, Error>,
    ) -> Result<Self, Error> {
        let Parcel { sender, keys, dowry } = decode(&term.secrets).or(Err(Error::WrongSecret))?;
        let (level, wrapped) = keys.get(node.index()).ok_or(Error::WrongSecret)?;
        let shared = lasting_key(*level)?.agree(&sender, context(term))?;
        let open = || {
            let key = cipher::decrypt(&shared, &[], wrapped)?.try_into().ok()?;
            decode(&cipher::decrypt(&key, &context(term).0, &dowry)?).ok()
        };
        open().ok_or(Error::WrongSecret)
    }
}

fn context(term: &Term) -> Digest {
    Digest::of("dowry", &(term.number, &term.nodes, term.settings))
}
