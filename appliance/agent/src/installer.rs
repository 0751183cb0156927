//! The agent's client for the appliance's installer. Each Unix socket connection carries one JSON
//! request, then the update file if there is one, and one response.

use std::cell::RefCell;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;
use troika_wire::Digest;

/// Covers both the upload and the request to boot the update.
pub const PERMIT_LIFETIME: Duration = Duration::from_secs(3600);
const CHUNK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub enum InstallerRequest {
    Describe,
    /// Writes the update to the spare partition, if its root file system has this SHA-256.
    Stage(Digest),
    /// Boots the spare partition once.
    Try,
}

/// The state of an appliance, as reported by its untrusted host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Machine {
    /// The release of the running image.
    pub release: String,
    /// Whether this is the trial boot of an update. The machine falls back unless its node starts
    /// voting.
    pub is_on_trial: bool,
    /// The release of the last update, if it failed and the machine fell back.
    pub failed_release: Option<String>,
}

/// The update that an administrator authorized most recently.
#[derive(Default)]
pub(crate) struct UpdatePermit(RefCell<Option<AuthorizedUpdate>>);

struct AuthorizedUpdate {
    ticket: Digest,
    root: Digest,
    granted: Instant,
    is_staged: bool,
}

impl UpdatePermit {
    pub fn grant(&self, ticket: &str, root: Digest) {
        let ticket = Digest::of_bytes(ticket.as_bytes());
        let update = AuthorizedUpdate { ticket, root, granted: Instant::now(), is_staged: false };
        self.0.replace(Some(update));
    }

    /// Returns the SHA-256 of the update's root file system, and whether it has been staged.
    pub fn get(&self, ticket: &str) -> Option<(Digest, bool)> {
        self.with(ticket, |update| (update.root, update.is_staged))
    }

    pub fn mark_staged(&self, ticket: &str) {
        self.with(ticket, |update| update.is_staged = true);
    }

    fn with<T>(&self, ticket: &str, work: impl FnOnce(&mut AuthorizedUpdate) -> T) -> Option<T> {
        let ticket = Digest::of_bytes(ticket.as_bytes());
        let is_valid = |update: &&mut AuthorizedUpdate| {
            update.ticket == ticket && update.granted.elapsed() < PERMIT_LIFETIME
        };
        self.0.borrow_mut().as_mut().filter(is_valid).map(work)
    }
}

pub(crate) async fn request(
    socket: &Path,
    request: InstallerRequest,
) -> Result<Result<Machine, String>> {
    send(socket, request, stream::empty::<Result<Bytes, ()>>()).await
}

/// The inner error is a rejection by the installer. `update` is read to its end even then, because
/// otherwise its sender would not receive the reason.
pub(crate) async fn send<E>(
    socket: &Path,
    request: InstallerRequest,
    update: impl Stream<Item = Result<Bytes, E>>,
) -> Result<Result<Machine, String>> {
    let mut connection =
        UnixStream::connect(socket).await.context("the installer does not answer")?;
    connection.write_all((serde_json::to_string(&request)? + "\n").as_bytes()).await?;
    let (mut update, mut is_connected) = (pin!(update), true);
    while let Ok(Some(Ok(chunk))) = timeout(CHUNK_TIMEOUT, update.next()).await {
        is_connected = is_connected && connection.write_all(&chunk).await.is_ok();
    }
    connection.shutdown().await.ok();
    let answer =
        BufReader::new(connection).lines().next_line().await.ok().flatten().unwrap_or_default();
    serde_json::from_str(&answer).map_err(|_| anyhow!("the installer gave no answer"))
}
