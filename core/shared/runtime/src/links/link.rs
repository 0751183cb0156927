//! One stage's link to one peer, across reconnections.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use bytes::BytesMut;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout};
use troika_wire::NodeId;
use troika_wire::limits::FRAME_BYTES_MAX;

use super::budget::PeerBudget;
use super::send_queue::SendQueue;
use super::{Arrival, Inbound, Mesh};
use crate::frames::{self, READ_BYTES, SPARE_BYTES_MAX};
use crate::throttle;
use crate::tls::{Established, TlsConnection};

/// A longer frame is read only once its size is reserved from the peer's budget.
const SHORT_FRAME_BYTES: usize = 128 * 1024;
/// Limits one peer's input in one turn, so that it neither fills memory nor starves the others.
const BYTES_PER_TURN: usize = 32 * 1024;
const REDIAL_MIN: Duration = Duration::from_millis(10);
const REDIAL_MAX: Duration = Duration::from_millis(500);

pub struct Link<M> {
    pub peer: NodeId,
    channel: u8,
    inbound: Rc<Inbound<M>>,
    is_up: Cell<bool>,
    unsent: RefCell<SendQueue>,
    incomplete: Arc<Semaphore>,
    has_unsent: Notify,
    broke: Notify,
}

impl<M: DeserializeOwned> Link<M> {
    pub fn new(peer: NodeId, channel: u8, inbound: Rc<Inbound<M>>, budget: &PeerBudget) -> Self {
        Self {
            peer,
            channel,
            inbound,
            is_up: Cell::new(false),
            unsent: RefCell::new(SendQueue::new(budget, channel)),
            incomplete: budget.incomplete.clone(),
            has_unsent: Notify::new(),
            broke: Notify::new(),
        }
    }

    pub fn enqueue(&self, frame: &[u8]) {
        let mut unsent = self.unsent.borrow_mut();
        if self.is_up.get() {
            if unsent.is_empty() {
                self.has_unsent.notify_one();
            }
            unsent.push(frame);
        }
    }

    pub async fn dial(self: Rc<Self>, mesh: Arc<Mesh>, connected: mpsc::Sender<TlsConnection>) {
        let (mut pause, mut reported) = (Duration::ZERO, false);
        loop {
            let began = Instant::now();
            match mesh.dial(self.peer, self.channel).await {
                Ok(connection) => {
                    connected.send(connection).await.ok();
                    self.broke.notified().await;
                    reported = false;
                    if began.elapsed() > REDIAL_MAX {
                        pause = Duration::ZERO;
                    }
                }
                // Do not log a peer that merely starts a moment later.
                Err(error) if pause == REDIAL_MAX && !reported => {
                    reported = true;
                    tracing::warn!(peer = %self.peer, channel = self.channel, "cannot link to {error:#}");
                }
                Err(_) => {}
            }
            sleep(pause).await;
            pause = (2 * pause).clamp(REDIAL_MIN, REDIAL_MAX);
        }
    }

    /// A newer connection replaces the current one, which may have died silently.
    pub async fn maintain(
        self: Rc<Self>,
        mut connections: mpsc::Receiver<TlsConnection>,
        tick: Duration,
    ) {
        let mut next = connections.recv().await;
        while let Some(connection) = next {
            let (reader, writer) = tokio::io::split(Established::from(connection));
            self.is_up.set(true);
            let Err(error) = tokio::select! {
                newer = connections.recv() => {
                    // The queue may begin in the middle of a frame.
                    self.unsent.borrow_mut().clear();
                    next = newer;
                    continue;
                }
                result = self.write(writer) => result,
                result = self.read(reader) => result,
            };
            self.is_up.set(false);
            self.unsent.borrow_mut().clear();
            self.broke.notify_one();
            let Self { peer, channel, .. } = *self;
            throttle::warn(format_args!("lost channel {channel} to node {peer}: {error:#}"));

            next = match timeout(tick / 2, connections.recv()).await {
                Ok(again) => again,
                Err(_) => {
                    self.inbound.push(Arrival::Lost(peer));
                    connections.recv().await
                }
            };
        }
    }

    async fn write(&self, mut writer: impl AsyncWrite + Unpin) -> anyhow::Result<Infallible> {
        loop {
            let Some(chunk) = self.unsent.borrow_mut().pop() else {
                self.has_unsent.notified().await;
                continue;
            };
            writer.write_all(&chunk).await?;
            self.unsent.borrow_mut().recycle(chunk);
        }
    }

    async fn read(&self, mut reader: impl AsyncRead + Unpin) -> anyhow::Result<Infallible> {
        let mut buffer = BytesMut::new();
        let (mut turn, mut bytes_in_turn) = (0, 0);
        loop {
            let long = frames::announced_bytes(&buffer).filter(|bytes| *bytes > SHORT_FRAME_BYTES);
            let _reserved = match long {
                Some(bytes) => {
                    Some(self.incomplete.acquire_many(bytes.min(FRAME_BYTES_MAX) as u32).await?)
                }
                None => None,
            };
            let wanted = long.unwrap_or(buffer.len() + 1);
            buffer.reserve(READ_BYTES.max(wanted - buffer.len()));
            while buffer.len() < wanted {
                ensure!(reader.read_buf(&mut buffer).await? > 0, "it closed the connection");
            }
            if std::mem::replace(&mut turn, self.inbound.turn.get()) != turn {
                bytes_in_turn = 0;
            }
            let before = buffer.len();
            while let Some(message) = frames::take(&mut buffer, FRAME_BYTES_MAX)? {
                self.inbound.push(Arrival::Message(self.peer, message));
            }
            bytes_in_turn += before - buffer.len();
            if wanted > SPARE_BYTES_MAX {
                buffer = BytesMut::from(&buffer[..]);
            }
            if bytes_in_turn >= BYTES_PER_TURN {
                self.inbound.drained.notified().await;
            }
        }
    }
}
