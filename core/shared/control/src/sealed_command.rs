//! How a command and its outcome pass through an agent unread.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_platform::{Error, ExchangeKey, cipher};
use troika_wire::Digest;
use troika_wire::term::PublicKey;

use crate::Blob;

/// In JSON. An answer has the same limit.
pub const SEALED_COMMAND_BYTES_MAX: usize = 8 * 1024 * 1024;

/// A signed command in JSON, encrypted for one start of one node.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SealedCommand {
    /// X25519, drawn for this letter. Its answer is encrypted under the same shared key.
    pub sender: PublicKey,
    pub sealed: Blob,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CommandErrorKind {
    Invalid,
    Forbidden,
    /// This very command has been carried out.
    Repeated,
    /// A later command has come first.
    Outdated,
    /// A change may or may not have been made. It is safe to send the same command again.
    Unavailable,
}

/// The key of one letter and its answer.
pub struct SessionKey([u8; 32]);

pub fn write(recipient: &PublicKey, command: &[u8]) -> Result<(SealedCommand, SessionKey), Error> {
    let own = ExchangeKey::generate()?;
    let sender = own.public()?;
    let key = own.agree(recipient, Digest(sender.0))?;
    Ok((
        SealedCommand { sender, sealed: Blob(cipher::encrypt(&key, b"command", command)?) },
        SessionKey(key),
    ))
}

pub fn open(
    own: &ExchangeKey,
    SealedCommand { sender, sealed }: &SealedCommand,
) -> Option<(Vec<u8>, SessionKey)> {
    let key = own.agree(sender, Digest(sender.0)).ok()?;
    Some((cipher::decrypt(&key, b"command", &sealed.0)?, SessionKey(key)))
}

impl SessionKey {
    pub fn answer(&self, outcome: &[u8]) -> Result<Blob, Error> {
        cipher::encrypt(&self.0, b"outcome", outcome).map(Blob)
    }

    pub fn read_answer(&self, sealed: &Blob) -> Option<Vec<u8>> {
        cipher::decrypt(&self.0, b"outcome", &sealed.0)
    }
}
