//! The agent's line to the appliance's installer: one errand in JSON on a Unix socket, then any
//! update, and one answer.

use std::cell::RefCell;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;
use troika_wire::Digest;

/// For the upload and the order to try it.
pub const PERMIT_LIFETIME: Duration = Duration::from_secs(3600);
const PIECE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub enum Errand {
    Describe,
    /// Into the spare partition, if its root file system has this SHA-256.
    Stage(Digest),
    /// Boots the spare partition once.
    Try,
}

/// An appliance, as its untrusted host describes itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    /// Of the image that runs.
    pub release: String,
    /// It falls back unless its node comes to vote.
    pub is_on_trial: bool,
    /// The last update, if the machine fell back from that.
    pub failed_release: Option<String>,
}

/// The update that an administrator has last ordered.
#[derive(Default)]
pub(crate) struct Permit(RefCell<Option<Order>>);

struct Order {
    ticket: Digest,
    root: Digest,
    given: Instant,
    is_staged: bool,
}

impl Permit {
    pub fn give(&self, ticket: &str, root: Digest) {
        let ticket = Digest::of_bytes(ticket.as_bytes());
        self.0.replace(Some(Order { ticket, root, given: Instant::now(), is_staged: false }));
    }

    /// Its root's SHA-256, and whether that is in the spare partition.
    pub fn look_up(&self, ticket: &str) -> Option<(Digest, bool)> {
        self.with(ticket, |order| (order.root, order.is_staged))
    }

    pub fn note_staged(&self, ticket: &str) {
        self.with(ticket, |order| order.is_staged = true);
    }

    fn with<T>(&self, ticket: &str, work: impl FnOnce(&mut Order) -> T) -> Option<T> {
        let ticket = Digest::of_bytes(ticket.as_bytes());
        let is_valid =
            |order: &&mut Order| order.ticket == ticket && order.given.elapsed() < PERMIT_LIFETIME;
        self.0.borrow_mut().as_mut().filter(is_valid).map(work)
    }
}

pub(crate) async fn ask(socket: &Path, errand: Errand) -> anyhow::Result<Result<Machine, String>> {
    send(socket, errand, stream::empty::<Result<Bytes, ()>>()).await
}

/// The inner error is the installer's refusal. `update` is read to its end even then, or its sender
/// would miss the reason.
pub(crate) async fn send<E>(
    socket: &Path,
    errand: Errand,
    update: impl Stream<Item = Result<Bytes, E>>,
) -> anyhow::Result<Result<Machine, String>> {
    let mut line = UnixStream::connect(socket).await.context("the installer does not answer")?;
    line.write_all((serde_json::to_string(&errand)? + "\n").as_bytes()).await?;
    let (mut update, mut is_heard) = (pin!(update), true);
    while let Ok(Some(Ok(piece))) = timeout(PIECE_TIMEOUT, update.next()).await {
        is_heard = is_heard && line.write_all(&piece).await.is_ok();
    }
    line.shutdown().await.ok();
    let answer = BufReader::new(line).lines().next_line().await.ok().flatten().unwrap_or_default();
    serde_json::from_str(&answer).map_err(|_| anyhow!("the installer gave no answer"))
}
