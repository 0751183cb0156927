//! The life of a program that waits for its trusted part to call.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::anyhow;
use troika_control::messages::Reply;

use crate::{Thread, agent, listen};

/// Gives `run` a thread and the port for its ducts, and tells the agent which that is.
pub fn serve_dependant<F: Future<Output = anyhow::Result<()>> + 'static>(
    thread: &str,
    run: impl FnOnce(TcpListener) -> F + Send + 'static,
) -> anyhow::Result<()> {
    let ducts = listen((Ipv4Addr::LOCALHOST, 0).into())?;
    let port = ducts.local_addr()?.port();
    let _thread = Thread::spawn(thread, move || run(ducts))?;
    agent::obey(Reply::Listening { port }, |_, asker| {
        asker.reply(Err(anyhow!("only the trusted part takes requests")))
    })
}
