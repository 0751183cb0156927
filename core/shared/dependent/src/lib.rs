//! The startup of the programs that get their configuration from a trusted part: the replica, and
//! SplitBFT's Preparation, Confirmation and broker. It is trusted as far as each of them is, and
//! the trusted program does not link it. Start reading at [`serve`].

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::anyhow;
use troika_control::messages::CompartmentReply;
use troika_control::start_config::StartConfig;
use troika_platform::SigningKey;
use troika_runtime::channels::{ChannelEnd, LocalChannel, Pairing, START_CONFIG_CHANNEL};
use troika_runtime::links::Mesh;
use troika_runtime::{Multiplexer, Thread, agent, listen, spawn_critical};

/// Serves the multiplexer's local channels on a new thread, and reports their port to the agent.
/// Once the trusted part has connected, `run` gets the channel for the start configuration.
pub fn serve<F: Future<Output = anyhow::Result<()>> + 'static>(
    thread: &str,
    trusted: Arc<Pairing>,
    mut multiplexer: Multiplexer,
    run: impl FnOnce(LocalChannel) -> F + Send + 'static,
) -> anyhow::Result<()> {
    let config = ChannelEnd::Accepting(trusted, multiplexer.add_listener(START_CONFIG_CHANNEL));
    let (listener, port) = listen_on_loopback()?;
    let _thread = Thread::spawn(thread, move || async move {
        spawn_critical(multiplexer.serve(listener));
        run(config.open().await?).await
    })?;
    agent::serve_requests(CompartmentReply::Listening { port }, |_, responder| {
        responder.reply(Err(anyhow!("only the trusted part takes requests")))
    })
}

pub fn listen_on_loopback() -> anyhow::Result<(TcpListener, u16)> {
    let listener = listen((Ipv4Addr::LOCALHOST, 0).into())?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}

/// Creates the links' shared state, and forwards their attestation requests to the trusted part.
pub fn start_mesh(
    start_config: &StartConfig,
    link_key: &SigningKey,
    link_certificate: &[u8],
    mut config_channel: LocalChannel,
) -> anyhow::Result<Arc<Mesh>> {
    let (mesh, requests) = Mesh::new(start_config, link_key, link_certificate)?;
    spawn_critical(requests.serve(async move |request| {
        config_channel.send(&request).await?;
        config_channel.receive().await
    }));
    Ok(mesh)
}
