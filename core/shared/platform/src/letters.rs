//! How a command and its outcome pass through an agent unread.

use troika_api::{Blob, Letter, PublicKey};
use troika_wire::Digest;

use crate::{Error, ExchangeKey, cipher};

/// The key of one letter and its answer.
pub struct Correspondence([u8; 32]);

pub fn write(recipient: &PublicKey, command: &[u8]) -> Result<(Letter, Correspondence), Error> {
    let own = ExchangeKey::generate()?;
    let sender = own.public()?;
    let key = own.agree(recipient, Digest(sender.0))?;
    Ok((
        Letter { sender, sealed: Blob(cipher::encrypt(&key, b"command", command)?) },
        Correspondence(key),
    ))
}

pub fn open(
    own: &ExchangeKey,
    Letter { sender, sealed }: &Letter,
) -> Option<(Vec<u8>, Correspondence)> {
    let key = own.agree(sender, Digest(sender.0)).ok()?;
    Some((cipher::decrypt(&key, b"command", &sealed.0)?, Correspondence(key)))
}

impl Correspondence {
    pub fn answer(&self, outcome: &[u8]) -> Result<Blob, Error> {
        cipher::encrypt(&self.0, b"outcome", outcome).map(Blob)
    }

    pub fn read_answer(&self, sealed: &Blob) -> Option<Vec<u8>> {
        cipher::decrypt(&self.0, b"outcome", &sealed.0)
    }
}
