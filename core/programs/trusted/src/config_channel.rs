//! The first local channel to another program of this node. It sends the start configuration and
//! then answers attestation requests, on its own thread.

use std::sync::{Arc, mpsc};

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use troika_api::CompartmentIdentity;
use troika_runtime::Thread;
use troika_runtime::channels::{ChannelEnd, LocalChannel, Pairing, START_CONFIG_CHANNEL};
use troika_runtime::links::AttestationClient;

pub struct ConfigChannel<B> {
    pub identity: CompartmentIdentity,
    pub port: u16,
    pairing: Arc<Pairing>,
    config_sender: Option<oneshot::Sender<(B, Option<AttestationClient>)>>,
    _thread: Thread,
}

impl<B: Serialize + Send + 'static> ConfigChannel<B> {
    /// Connects to the program and returns its first message.
    pub fn connect<Hello: DeserializeOwned + Send + 'static>(
        pairing: Arc<Pairing>,
        port: u16,
    ) -> anyhow::Result<(Self, Hello)> {
        let end =
            ChannelEnd::Dialing { pairing: pairing.clone(), port, channel: START_CONFIG_CHANNEL };
        let ((sender, config_receiver), (hello_sender, receiver)) =
            (oneshot::channel(), mpsc::channel());
        let _thread = Thread::spawn("start-config", async move || {
            let mut channel = match end.open().await {
                Ok(channel) => channel,
                Err(error) => return Ok(_ = hello_sender.send(Err(error))),
            };
            hello_sender.send(channel.receive().await).ok();
            let Ok((start_config, gate)) = config_receiver.await else { return Ok(()) };
            serve_channel(channel, &start_config, gate).await
        })?;
        let hello = receiver.recv()??;
        let identity = pairing.peer_identity().context("no local channel is open")?;
        Ok((Self { identity, port, pairing, config_sender: Some(sender), _thread }, hello))
    }

    /// Pass `gate` for a program with peer links, so that it can have peers' evidence verified.
    pub fn send_config(&mut self, start_config: B, gate: Option<AttestationClient>) {
        self.config_sender.take().map(|sender| sender.send((start_config, gate)));
    }

    pub fn end(&self, channel: u8) -> ChannelEnd {
        ChannelEnd::Dialing { pairing: self.pairing.clone(), port: self.port, channel }
    }
}

async fn serve_channel(
    mut channel: LocalChannel,
    start_config: &impl Serialize,
    gate: Option<AttestationClient>,
) -> anyhow::Result<()> {
    channel.send(start_config).await?;
    let Some(gate) = gate else { return Ok(()) };
    loop {
        let result = gate.request(channel.receive().await?).await?;
        channel.send(&result).await?;
    }
}
