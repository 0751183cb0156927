//! Encrypts a command and its result, so that the agent can relay them but not read them.

use serde::{Deserialize, Serialize};
use troika_platform::{ExchangeKey, PlatformError, cipher};
use troika_wire::Digest;
use troika_wire::term::PublicKey;

use crate::Blob;

/// The limit on the JSON size of a sealed command, and of its result.
pub const SEALED_COMMAND_BYTES_MAX: usize = 8 * 1024 * 1024;

/// A signed command in JSON, encrypted for one incarnation of one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SealedCommand {
    /// An X25519 key generated for this command. The result is encrypted under the same shared key.
    pub sender: PublicKey,
    pub sealed: Blob,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum CommandErrorKind {
    Invalid,
    Forbidden,
    /// This command has already been executed.
    Repeated,
    /// A later command has already been executed.
    Outdated,
    /// A change may or may not have been made. It is safe to send the same command again.
    Unavailable,
}

/// The key that encrypts one command and its result.
pub struct SessionKey([u8; 32]);

pub fn seal(
    recipient: &PublicKey,
    command: &[u8],
) -> Result<(SealedCommand, SessionKey), PlatformError> {
    let own = ExchangeKey::generate()?;
    let sender = own.public()?;
    let key = own.agree(recipient, Digest(sender.0))?;
    let sealed = Blob(cipher::encrypt(&key, b"command", command)?);
    Ok((SealedCommand { sender, sealed }, SessionKey(key)))
}

pub fn open(own: &ExchangeKey, command: &SealedCommand) -> Option<(Vec<u8>, SessionKey)> {
    let SealedCommand { sender, sealed } = command;
    let key = own.agree(sender, Digest(sender.0)).ok()?;
    Some((cipher::decrypt(&key, b"command", &sealed.0)?, SessionKey(key)))
}

impl SessionKey {
    pub fn seal_result(&self, result: &[u8]) -> Result<Blob, PlatformError> {
        cipher::encrypt(&self.0, b"outcome", result).map(Blob)
    }

    pub fn open_result(&self, sealed: &Blob) -> Option<Vec<u8>> {
        cipher::decrypt(&self.0, b"outcome", &sealed.0)
    }
}
