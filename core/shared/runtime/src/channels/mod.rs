//! Local channels between the compartments of one node. Each joins two threads by an authenticated,
//! encrypted loopback connection, and sends a turn's messages in one write.
//!
//! Unlike a link, a channel loses nothing and never reconnects: when it breaks, the incarnation
//! ends.

mod handshake;
mod socket;

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use bytes::BytesMut;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use troika_platform::CompartmentRole;
use troika_wire::PILLARS_MAX;
use troika_wire::limits::FRAME_BYTES_MAX;
use troika_wire::stage::Weigh;

pub use self::handshake::Pairing;
use self::socket::Socket;
use crate::frames::{self, SPARE_BYTES_MAX};
use crate::{ChannelListener, Gauge, Mailbox};

/// Larger than the replies to the fullest batch.
pub const MESSAGE_BYTES_MAX: usize = 192 * 1024 * 1024;
/// A broker sends nothing longer than a peer's frame. The limit is low because anyone can
/// impersonate the broker, and the smallest enclaves read from it.
const BROKER_MESSAGE_BYTES_MAX: usize = FRAME_BYTES_MAX + 1024;
pub const BROKEN: &str = "the local channel to the other compartment broke";

/// The channels between a trusted part and its replica. Each pillar has one to its counters.
pub const START_CONFIG_CHANNEL: u8 = 0;
pub const TROXY_LOCAL_CHANNEL: u8 = 1;
pub const AUTHENTICATOR_CHANNEL: u8 = 2;
pub const FIRST_COUNTERS_CHANNEL: u8 = 3;
/// From SplitBFT's broker to each compartment. Like a replica, the broker also has the first two.
pub const BROKER_CHANNEL: u8 = FIRST_COUNTERS_CHANNEL + PILLARS_MAX;

/// One end of a channel, to be opened on the thread that will use it.
pub enum ChannelEnd {
    Dialing { pairing: Arc<Pairing>, port: u16, channel: u8 },
    Accepting(Arc<Pairing>, ChannelListener),
}

type Connection = tokio_openssl::SslStream<Socket>;

/// An open channel, with the length of the longest message that it accepts.
pub struct LocalChannel(Connection, usize);

impl ChannelEnd {
    pub async fn open(self) -> anyhow::Result<LocalChannel> {
        let (Self::Dialing { pairing, .. } | Self::Accepting(pairing, _)) = &self;
        let bytes_max = match pairing.other {
            CompartmentRole::Broker => BROKER_MESSAGE_BYTES_MAX,
            _ => MESSAGE_BYTES_MAX,
        };
        let connection = match self {
            Self::Dialing { pairing, port, channel } => pairing.dial(port, channel).await,
            Self::Accepting(pairing, listener) => pairing.accept(listener).await,
        };
        let connection = connection.context("cannot open a channel to the other compartment")?;
        Ok(LocalChannel(connection, bytes_max))
    }

    /// Opens the channel, sends what `filter` makes of the messages in `outbox`, and delivers what
    /// arrives. As in [`crate::drive`], `wakes` are notified after each read, and nothing is read
    /// while one of `yields_to` is full.
    pub async fn forward<Posted: Weigh, Out: Serialize, In: DeserializeOwned>(
        self,
        outbox: Mailbox<Posted>,
        filter: impl FnMut(Posted) -> Option<Out>,
        wakes: Vec<Gauge>,
        yields_to: Vec<Gauge>,
        mut deliver: impl FnMut(In),
    ) -> anyhow::Result<()> {
        let LocalChannel(connection, bytes_max) = self.open().await?;
        let (mut reader, writer) = tokio::io::split(connection);
        let read = async {
            let mut buffer = BytesMut::new();
            loop {
                frames::read_more(&mut reader, &mut buffer).await?;
                while let Some(message) = frames::take(&mut buffer, bytes_max)? {
                    deliver(message);
                }
                wakes.iter().for_each(Gauge::notify);
                for gauge in &yields_to {
                    gauge.wait_until_not_full().await;
                }
            }
        };
        let Err(error): anyhow::Result<Infallible> = tokio::select! {
            biased;
            result = drain(outbox, filter, writer) => result,
            result = read => result,
        };
        Err(error.context(BROKEN))
    }
}

impl LocalChannel {
    pub async fn send(&mut self, message: &impl Serialize) -> anyhow::Result<()> {
        frames::send(&mut self.0, message).await.context(BROKEN)
    }

    pub async fn receive<M: DeserializeOwned>(&mut self) -> anyhow::Result<M> {
        frames::receive(&mut self.0).await.context(BROKEN)
    }

    /// Returns a connection that blocks its thread, and so is never pending.
    pub fn into_blocking(mut self) -> std::io::Result<impl AsyncRead + AsyncWrite + Unpin> {
        self.0.get_mut().set_blocking()?;
        Ok(self.0)
    }

    /// Answers requests. This blocks the thread, so nothing else runs on it afterwards.
    pub async fn serve<Q: DeserializeOwned, A: Serialize>(
        self,
        mut handle: impl FnMut(Q) -> A,
    ) -> anyhow::Result<()> {
        let (bytes_max, mut connection) = (self.1, self.into_blocking()?);
        let (mut requests, mut responses) = (BytesMut::new(), Vec::new());
        loop {
            while let Some(request) = frames::take(&mut requests, bytes_max).context(BROKEN)? {
                frames::append(&handle(request), MESSAGE_BYTES_MAX, &mut responses);
                // Short requests can have long responses.
                if responses.len() >= SPARE_BYTES_MAX {
                    frames::flush(&mut connection, &mut responses).await.context(BROKEN)?;
                }
            }
            frames::flush(&mut connection, &mut responses).await.context(BROKEN)?;
            frames::read_more(&mut connection, &mut requests).await.context(BROKEN)?;
        }
    }
}

async fn drain<M: Weigh, Out: Serialize>(
    outbox: Mailbox<M>,
    mut filter: impl FnMut(M) -> Option<Out>,
    mut writer: impl AsyncWrite + Unpin,
) -> anyhow::Result<Infallible> {
    let (mut messages, mut bytes) = (Vec::new(), Vec::new());
    loop {
        outbox.notified().await;
        outbox.take(&mut messages);
        for message in messages.drain(..).filter_map(&mut filter) {
            frames::append(&message, MESSAGE_BYTES_MAX, &mut bytes);
            if bytes.len() >= SPARE_BYTES_MAX {
                frames::flush(&mut writer, &mut bytes).await?;
            }
        }
        frames::flush(&mut writer, &mut bytes).await?;
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use tokio::io::AsyncWriteExt;
    use tokio::task::{LocalSet, spawn_local};
    use troika_platform::{HostSecrets, Native};
    use troika_wire::term::PublicKey;

    use super::*;
    use crate::{Multiplexer, listen};

    /// Returns the first role's end and the second's.
    async fn channel_pair(
        first: CompartmentRole,
        second: CompartmentRole,
    ) -> (LocalChannel, LocalChannel) {
        let pairing = |role, other| {
            let secrets = HostSecrets { sealing: [0; 32], local_attestation: [1; 32] };
            Pairing::new(Arc::new(Native { role, secrets }), PublicKey([2; 32]), other).unwrap()
        };
        let (listener, mut multiplexer) =
            (listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap(), Multiplexer::default());
        let port = listener.local_addr().unwrap().port();
        let dialing = ChannelEnd::Dialing { pairing: pairing(first, second), port, channel: 0 };
        let accepting = ChannelEnd::Accepting(pairing(second, first), multiplexer.add_listener(0));
        spawn_local(multiplexer.serve(listener));
        tokio::try_join!(dialing.open(), accepting.open()).unwrap()
    }

    #[tokio::test]
    async fn a_long_frame_from_a_broker_is_rejected_by_its_length() {
        let result = async |sender, receiver| {
            let (mut near, far) = channel_pair(sender, receiver).await;
            near.0.write_u32(5 << 20).await.unwrap();
            drop(near);
            format!("{:#}", far.serve(|()| ()).await.unwrap_err())
        };
        let test = async {
            for enclave in [
                CompartmentRole::Preparation,
                CompartmentRole::Confirmation,
                CompartmentRole::Replica,
                CompartmentRole::Trusted,
            ] {
                assert!(result(CompartmentRole::Broker, enclave).await.contains("too large"));
            }
            assert!(
                !result(CompartmentRole::Replica, CompartmentRole::Trusted)
                    .await
                    .contains("too large")
            );
        };
        LocalSet::new().run_until(test).await;
    }
}
