//! The first local channel to another program of this node. It sends the start configuration and
//! then answers attestation requests, on its own thread.

use std::sync::{Arc, mpsc};

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use troika_api::CompartmentIdentity;
use troika_runtime::Thread;
use troika_runtime::channels::{ChannelEnd, Pairing, START_CONFIG_CHANNEL};
use troika_runtime::links::AttestationClient;

pub struct ConfigChannel<Config> {
    pub identity: CompartmentIdentity,
    pub port: u16,
    pairing: Arc<Pairing>,
    config_sender: Option<oneshot::Sender<(Config, Option<AttestationClient>)>>,
}

impl<Config: Serialize + Send + 'static> ConfigChannel<Config> {
    /// Connects to the program and returns its first message.
    pub fn connect<Hello: DeserializeOwned + Send + 'static>(
        pairing: Arc<Pairing>,
        port: u16,
    ) -> anyhow::Result<(Self, Hello)> {
        let end =
            ChannelEnd::Dialing { pairing: pairing.clone(), port, channel: START_CONFIG_CHANNEL };
        let ((sender, config_receiver), (hello_sender, receiver)) =
            (oneshot::channel::<(Config, Option<AttestationClient>)>(), mpsc::channel());
        let thread = Thread::spawn("start-config", async move || {
            let mut channel = match end.open().await {
                Ok(channel) => channel,
                Err(error) => return Ok(_ = hello_sender.send(Err(error))),
            };
            hello_sender.send(channel.receive().await).ok();
            let Ok((start_config, attestation)) = config_receiver.await else { return Ok(()) };
            channel.send(&start_config).await?;
            let Some(attestation) = attestation else { return Ok(()) };
            loop {
                let result = attestation.request(channel.receive().await?).await?;
                channel.send(&result).await?;
            }
        })?;
        thread.detach();
        let hello = receiver.recv()??;
        let identity = pairing.peer_identity().context("no local channel is open")?;
        Ok((Self { identity, port, pairing, config_sender: Some(sender) }, hello))
    }

    /// Pass `attestation` for a program with peer links, so that it can get evidence verified.
    pub fn send_config(&mut self, start_config: Config, attestation: Option<AttestationClient>) {
        self.config_sender.take().map(|sender| sender.send((start_config, attestation)));
    }

    pub fn end(&self, channel: u8) -> ChannelEnd {
        ChannelEnd::Dialing { pairing: self.pairing.clone(), port: self.port, channel }
    }
}
