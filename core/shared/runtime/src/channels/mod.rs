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
use troika_platform::Role;
use troika_wire::PILLARS_MAX;
use troika_wire::limits::FRAME_BYTES_MAX;
use troika_wire::stage::Weigh;

pub use self::callee::Callee;
pub use self::dependant::serve_dependant;
pub use self::handshake::Pairing;
use self::socket::Socket;
use crate::frames::{self, READ_BYTES, SPARE_BYTES_MAX};
use crate::{Gauge, Line, Mailbox};

/// Above the replies to the fullest batch.
const MESSAGE_BYTES_MAX: usize = 192 * 1024 * 1024;
/// A broker has nothing longer to say than what a peer has told it. Anyone can play that part, and
/// the smallest enclaves listen to it.
const BROKER_MESSAGE_BYTES_MAX: usize = FRAME_BYTES_MAX + 1024;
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

/// With the length of the longest message that it takes.
pub struct LocalChannel(Connection, usize);

impl End {
    pub async fn open(self) -> anyhow::Result<LocalChannel> {
        let (Self::Dialing { pairing, .. } | Self::Answering(pairing, _)) = &self;
        let bytes_max = match pairing.other {
            Role::Broker => BROKER_MESSAGE_BYTES_MAX,
            _ => MESSAGE_BYTES_MAX,
        };
        let connection = match self {
            Self::Dialing { pairing, port, channel } => pairing.dial(port, channel).await,
            Self::Answering(pairing, line) => pairing.answer(line).await,
        };
        Ok(LocalChannel(connection.context("the other compartment is refused")?, bytes_max))
    }
}

impl LocalChannel {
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
            while let Some(question) = frames::take(&mut questions, self.1).context(BROKEN)? {
                frames::append(&answer(question), MESSAGE_BYTES_MAX, &mut answers);
                // Short questions can have long answers.
                if answers.len() >= SPARE_BYTES_MAX {
                    write_all(&mut self.0, &mut answers).await.context(BROKEN)?;
                }
            }
            write_all(&mut self.0, &mut answers).await.context(BROKEN)?;
            read_more(&mut self.0, &mut questions).await.context(BROKEN)?;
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
        let ((mut reader, writer), bytes_max) = (tokio::io::split(self.0), self.1);
        let read = async {
            let mut buffer = BytesMut::new();
            loop {
                read_some(&mut reader, &mut buffer, bytes_max, &mut deliver).await?;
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
        for message in messages.drain(..).filter_map(&mut filter) {
            frames::append(&message, MESSAGE_BYTES_MAX, &mut bytes);
            if bytes.len() >= SPARE_BYTES_MAX {
                write_all(&mut writer, &mut bytes).await?;
            }
        }
        write_all(&mut writer, &mut bytes).await?;
    }
}

async fn read_some<M: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
    bytes_max: usize,
    mut each: impl FnMut(M),
) -> anyhow::Result<()> {
    read_more(reader, buffer).await?;
    while let Some(message) = frames::take(buffer, bytes_max)? {
        each(message);
    }
    Ok(())
}

async fn read_more(
    reader: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
) -> anyhow::Result<()> {
    if buffer.is_empty() && buffer.try_reclaim(SPARE_BYTES_MAX) {
        *buffer = BytesMut::new();
    }
    buffer.reserve(READ_BYTES);
    ensure!(reader.read_buf(buffer).await? > 0, "it has ended");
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

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use tokio::task::{LocalSet, spawn_local};
    use troika_platform::{HostSecrets, Native};
    use troika_wire::term::PublicKey;

    use super::*;
    use crate::{Multiplexer, listen};

    /// Returns the first role's end and the second's.
    async fn duct(first: Role, second: Role) -> (LocalChannel, LocalChannel) {
        let pairing = |role, other| {
            let secrets = HostSecrets { sealing: [0; 32], siblings: [1; 32] };
            Pairing::new(Arc::new(Native { role, secrets }), PublicKey([2; 32]), other).unwrap()
        };
        let (listener, mut switchboard) =
            (listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap(), Multiplexer::default());
        let port = listener.local_addr().unwrap().port();
        let dialing = End::Dialing { pairing: pairing(first, second), port, channel: 0 };
        let answering = End::Answering(pairing(second, first), switchboard.add_line(0));
        spawn_local(switchboard.operate(listener));
        tokio::try_join!(dialing.open(), answering.open()).unwrap()
    }

    #[tokio::test]
    async fn a_long_frame_is_refused_by_its_length_if_it_is_a_brokers() {
        let ending = async |sender, receiver| {
            let (mut near, far) = duct(sender, receiver).await;
            near.0.write_u32(5 << 20).await.unwrap();
            drop(near);
            format!("{:#}", far.serve(|()| ()).await.unwrap_err())
        };
        let test = async {
            for enclave in [Role::Preparation, Role::Confirmation, Role::Replica, Role::Trusted] {
                assert!(ending(Role::Broker, enclave).await.contains("too large"));
            }
            assert!(!ending(Role::Replica, Role::Trusted).await.contains("too large"));
        };
        LocalSet::new().run_until(test).await;
    }
}
