//! The main loop of a program that waits for its trusted part to connect.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::anyhow;
use troika_control::messages::CompartmentReply;

use crate::{Thread, agent, listen};

/// Starts `run` on a new thread with a listener for local channels, and reports the port to the
/// agent.
pub fn serve_dependent<F: Future<Output = anyhow::Result<()>> + 'static>(
    thread: &str,
    run: impl FnOnce(TcpListener) -> F + Send + 'static,
) -> anyhow::Result<()> {
    let channel_listener = listen((Ipv4Addr::LOCALHOST, 0).into())?;
    let port = channel_listener.local_addr()?.port();
    let _thread = Thread::spawn(thread, move || run(channel_listener))?;
    agent::serve_requests(CompartmentReply::Listening { port }, |_, responder| {
        responder.reply(Err(anyhow!("only the trusted part takes requests")))
    })
}
