//! The agent: the untrusted host side of a node. It runs the replica program, keeps the node's
//! files, and relays signed commands. It holds nothing that could change the cluster.

mod api;
mod config;
pub mod files;
mod folder;
mod program;
mod signals;

use std::path::Path;
use std::rc::Rc;

use nix::unistd::{Pid, setpgid};
use troika_runtime::{https, listen};

pub use config::NodeConfig;
pub use folder::{CONSOLE_CERTIFICATE, CONSOLE_KEY};
pub use signals::Termination;

use crate::folder::Folder;
use crate::program::Program;

/// Runs the node in `dir` until it is told to stop or its replica program ends.
pub async fn run(dir: &Path) -> anyhow::Result<()> {
    let mut termination = Termination::watch()?;
    // Fails only for a session's leader, which leads its group already.
    setpgid(Pid::from_raw(0), Pid::from_raw(0)).ok();

    let config = NodeConfig::load(dir)?;
    let folder = Folder::lock(dir)?;
    let tls = https::acceptor(&folder.console_certificate()?)?;
    let console = listen(config.console)?;
    let (mut child, program) = Program::launch(&config, folder).await?;
    tracing::info!(https = %config.https, console = %config.console, peer = %config.peer, "listening");

    let program = Rc::new(program);
    let api = https::serve(console, tls, move |request| api::respond(program.clone(), request));
    let ending = tokio::select! {
        () = termination.requested() => Ok(()),
        status = child.wait() => Err(anyhow::anyhow!("the replica program ended: {}", status?)),
        failed = api => failed,
    };
    child.kill().await.ok();
    ending
}
