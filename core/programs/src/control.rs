//! The main thread: it takes the agent's lines, and starts the other threads.

use std::io::{Write, stdin, stdout};
use std::net::TcpListener;
use std::process::ExitCode;

use anyhow::Context;
use troika_api::control::{Launch, Reply, Request, Response, Sealed};
use troika_api::{Command, CommandResult};
use troika_attest::{Native, Vault};
use troika_runtime::links::Switchboard;
use troika_runtime::{Thread, listen};

use crate::front::Door;
use crate::member;
use crate::parts::{Execution, Parts};

pub fn run<E: Execution>(parts: Parts<E>) -> ExitCode {
    troika_runtime::process::prepare();
    match serve_agent(parts) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

struct Program<E> {
    parts: Parts<E>,
    launch: Launch,
    vault: Vault,
    https: TcpListener,
    peer: TcpListener,
    threads: Vec<Thread>,
}

fn serve_agent<E: Execution>(parts: Parts<E>) -> anyhow::Result<()> {
    let mut lines = stdin().lines();
    let launch = serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())
        .context("this program is started by `troika node`")?;
    let mut program = match Program::launch(launch, parts) {
        Ok(program) => program,
        Err(error) => return respond(Err(error)),
    };
    let evidence = Reply::Evidence(program.vault.evidence().clone());
    // Only a new node has something to store, so a node with a full disk can still start.
    let sealed = program.launch.sealed.is_none().then(|| program.vault.seal()).transpose()?;
    respond(Ok((evidence, sealed)))?;

    for line in lines {
        let request = serde_json::from_str(&line?).context("the command is malformed");
        respond(request.and_then(|request| program.obey(request)))?;
    }
    // The agent is gone. All that was promised is on disk, so no thread is waited for.
    std::mem::forget(program);
    Ok(())
}

fn respond(outcome: anyhow::Result<(Reply, Option<Sealed>)>) -> anyhow::Result<()> {
    let response = match outcome {
        Ok((reply, sealed)) => Response { reply: Ok(reply), sealed },
        Err(error) => Response { reply: Err(format!("{error:#}")), sealed: None },
    };
    Ok(writeln!(stdout(), "{}", serde_json::to_string(&response)?)?)
}

impl<E: Execution> Program<E> {
    fn launch(launch: Launch, parts: Parts<E>) -> anyhow::Result<Self> {
        let platform = Native { host_secret: launch.host_secret };
        let vault = Vault::open(&platform, launch.administrator, launch.sealed.as_ref())?;
        let (https, peer) = (listen(launch.https)?, listen(launch.peer)?);
        let mut program = Self { parts, launch, vault, https, peer, threads: Vec::new() };
        program.start_threads()?;
        Ok(program)
    }

    fn obey(&mut self, request: Request) -> anyhow::Result<(Reply, Option<Sealed>)> {
        match self.vault.authorize(request)? {
            Command::Found { charter } => {
                Ok((Reply::Command(CommandResult::Founded(self.vault.found(&charter)?)), None))
            }
            Command::Join { charter, secret, certificate_chain_pem } => {
                if self.vault.join(charter, &secret, certificate_chain_pem)? {
                    self.start_threads()?;
                }
                Ok((Reply::Command(CommandResult::Joined), Some(self.vault.seal()?)))
            }
        }
    }

    /// A node joins once, so the stages are started once in an incarnation.
    fn start_threads(&mut self) -> anyhow::Result<()> {
        self.threads.clear();
        let (mode, peer_listener) = (self.vault.evidence().identity.mode, self.peer.try_clone()?);
        let door = Door {
            listener: self.https.try_clone()?,
            certificate: self.vault.https_certificate()?,
            mode,
            clients: self.launch.clients,
            troxy: None,
        };
        let Some(outfit) = self.vault.outfit()? else {
            tracing::info!(%mode, "waiting to be made part of a cluster");
            let front = self.parts.front;
            self.threads.push(Thread::spawn("waiting", move || async move {
                let _listener = front(door)?;
                Switchboard::default().operate(peer_listener).await
            })?);
            return Ok(());
        };
        tracing::info!(node = %outfit.seat.me, %mode, "starting");
        let start = member::Start {
            outfit,
            dir: self.launch.dir.clone(),
            peers: self.launch.peers.clone(),
            link_certificate: self.vault.link_certificate()?,
            peer_listener,
            door,
        };
        self.threads = member::start(start, &self.parts)?;
        Ok(())
    }
}
