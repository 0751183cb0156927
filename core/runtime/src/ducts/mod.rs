//! Ducts between the compartments of one node. Each joins two threads by an authenticated,
//! encrypted loopback connection, and carries all that gathered in a turn in one write.
//!
//! Unlike a link it loses nothing and is never made again: when it breaks, the incarnation ends.

mod callee;
mod dependant;
mod handshake;
mod socket;

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::BytesMut;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use troika_wire::PILLARS_MAX;
use troika_wire::stage::Weigh;

pub use self::callee::Callee;
pub use self::dependant::serve_dependant;
pub use self::handshake::Pairing;
use self::socket::Socket;
use crate::frames::{self, READ_BYTES, SPARE_BYTES_MAX};
use crate::{Gauge, Line, Mailbox};

/// Above the replies to the fullest batch.
const MESSAGE_BYTES_MAX: usize = 192 * 1024 * 1024;
const BROKEN: &str = "the duct to the other compartment broke";

/// The ducts between a trusted part and its replica. Each pillar has one to its counters.
pub const BRIEFING_DUCT: u8 = 0;
pub const TROXY_DUCT: u8 = 1;
pub const NOTARY_DUCT: u8 = 2;
pub const FIRST_COUNTERS_DUCT: u8 = 3;
/// From SplitBFT's broker to each compartment. It also takes the first two, as a replica does.
pub const BROKER_DUCT: u8 = FIRST_COUNTERS_DUCT + PILLARS_MAX;

/// One end of a duct that is yet to be opened, on the thread that will use it.
pub enum End {
    Dialing { pairing: Arc<Pairing>, port: u16, channel: u8 },
    Answering(Arc<Pairing>, Line),
}

type Connection = tokio_openssl::SslStream<Socket>;

pub struct Duct(Connection);

impl End {
    pub async fn open(self) -> anyhow::Result<Duct> {
        let connection = match self {
            Self::Dialing { pairing, port, channel } => pairing.dial(port, channel).await,
            Self::Answering(pairing, line) => pairing.answer(line).await,
        };
        connection.map(Duct).context("the other compartment is refused")
    }
}

impl Duct {
    pub async fn send(&mut self, message: &impl Serialize) -> anyhow::Result<()> {
        frames::send(&mut self.0, message).await.context(BROKEN)
    }

    pub async fn receive<M: DeserializeOwned>(&mut self) -> anyhow::Result<M> {
        frames::receive(&mut self.0).await.context(BROKEN)
    }

    /// Answers a [`Callee`]'s questions. Nothing else runs on this thread from now on.
    pub async fn serve<Q: DeserializeOwned, A: Serialize>(
        mut self,
        mut answer: impl FnMut(Q) -> A,
    ) -> anyhow::Result<()> {
        self.0.get_mut().block()?;
        let (mut questions, mut answers) = (BytesMut::new(), Vec::new());
        loop {
            let each =
                |question| frames::append(&answer(question), MESSAGE_BYTES_MAX, &mut answers);
            read_some(&mut self.0, &mut questions, each).await.context(BROKEN)?;
            write_all(&mut self.0, &mut answers).await.context(BROKEN)?;
        }
    }

    /// Sends what is posted to `outbox`, and hands on what arrives. As in [`crate::drive`], `wakes`
    /// are woken after each read, and nothing is read while one of `yields_to` is behind.
    pub async fn carry<Out: Serialize + Weigh, In: DeserializeOwned>(
        self,
        outbox: Mailbox<Out>,
        wakes: Vec<Gauge>,
        yields_to: Vec<Gauge>,
        deliver: impl FnMut(In),
    ) -> anyhow::Result<()> {
        self.carry_through(Some, outbox, wakes, yields_to, deliver).await
    }

    /// Like [`Self::carry`], but sends what `filter` makes of each message.
    pub async fn carry_through<Posted: Weigh, Out: Serialize, In: DeserializeOwned>(
        self,
        filter: impl FnMut(Posted) -> Option<Out>,
        outbox: Mailbox<Posted>,
        wakes: Vec<Gauge>,
        yields_to: Vec<Gauge>,
        mut deliver: impl FnMut(In),
    ) -> anyhow::Result<()> {
        let (mut reader, writer) = tokio::io::split(self.0);
        let read = async {
            let mut buffer = BytesMut::new();
            loop {
                read_some(&mut reader, &mut buffer, &mut deliver).await?;
                wakes.iter().for_each(Gauge::ring);
                for gauge in &yields_to {
                    gauge.room().await;
                }
            }
        };
        let Err(error): anyhow::Result<Infallible> = tokio::select! {
            biased;
            ending = drain(outbox, filter, writer) => ending,
            ending = read => ending,
        };
        Err(error.context(BROKEN))
    }
}

async fn drain<M: Weigh, Out: Serialize>(
    outbox: Mailbox<M>,
    mut filter: impl FnMut(M) -> Option<Out>,
    mut writer: impl AsyncWrite + Unpin,
) -> anyhow::Result<Infallible> {
    let (mut messages, mut bytes) = (Vec::new(), Vec::new());
    loop {
        outbox.rung().await;
        outbox.take(&mut messages);
        messages
            .drain(..)
            .filter_map(&mut filter)
            .for_each(|message| frames::append(&message, MESSAGE_BYTES_MAX, &mut bytes));
        write_all(&mut writer, &mut bytes).await?;
    }
}

async fn read_some<M: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
    mut each: impl FnMut(M),
) -> anyhow::Result<()> {
    if buffer.is_empty() && buffer.try_reclaim(SPARE_BYTES_MAX) {
        *buffer = BytesMut::new();
    }
    buffer.reserve(READ_BYTES);
    ensure!(reader.read_buf(buffer).await? > 0, "it has ended");
    while let Some(message) = frames::take(buffer, MESSAGE_BYTES_MAX)? {
        each(message);
    }
    Ok(())
}

async fn write_all(
    writer: &mut (impl AsyncWrite + Unpin),
    bytes: &mut Vec<u8>,
) -> anyhow::Result<()> {
    writer.write_all(bytes).await?;
    bytes.clear();
    bytes.shrink_to(SPARE_BYTES_MAX);
    Ok(())
}
