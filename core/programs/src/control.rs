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
use troika_wire::Seat;
use troika_wire::envelope::Credential;

use crate::front::{Door, Front};
use crate::member::{self, Execution};

/// `execution` makes the execution stage from the seat and the credential that may write.
pub fn run<E: Execution>(execution: fn(&Seat, Credential) -> E, front: Front) -> ExitCode {
    troika_runtime::process::prepare();
    match serve_agent(execution, front) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

struct Program<E> {
    execution: fn(&Seat, Credential) -> E,
    front: Front,
    vault: Vault,
    https: TcpListener,
    peer: TcpListener,
    threads: Vec<Thread>,
}

fn serve_agent<E: Execution>(
    execution: fn(&Seat, Credential) -> E,
    front: Front,
) -> anyhow::Result<()> {
    let mut lines = stdin().lines();
    let launch = serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())
        .context("this program is started by `troika node`")?;
    let mut program = match Program::launch(launch, execution, front) {
        Ok(program) => program,
        Err(error) => return respond(Err(error)),
    };
    let evidence = Reply::Evidence(program.vault.evidence().clone());
    respond(Ok((evidence, Some(program.vault.seal()?))))?;

    for line in lines {
        let request = serde_json::from_str(&line?).context("the command is malformed");
        respond(request.and_then(|request| program.obey(request)))?;
    }
    // The agent is gone. Nothing here needs saving, so no thread is waited for.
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
    fn launch(
        launch: Launch,
        execution: fn(&Seat, Credential) -> E,
        front: Front,
    ) -> anyhow::Result<Self> {
        let platform = Native { host_secret: launch.host_secret };
        let vault = Vault::open(&platform, launch.administrator, launch.sealed.as_ref())?;
        let (https, peer) = (listen(launch.https)?, listen(launch.peer)?);
        let mut program = Self { execution, front, vault, https, peer, threads: Vec::new() };
        match program.vault.enrolment() {
            Some(_) => {
                tracing::warn!("restarted: this node has no vote until its cluster is formed anew")
            }
            None => tracing::info!("waiting to be made part of a cluster"),
        }

        let (door, peer) = (program.door()?, program.peer.try_clone()?);
        program.threads.push(Thread::spawn("waiting", move || async move {
            let _listener = front(door)?;
            Switchboard::default().operate(peer).await
        })?);
        Ok(program)
    }

    fn obey(&mut self, request: Request) -> anyhow::Result<(Reply, Option<Sealed>)> {
        match self.vault.authorize(request)? {
            Command::Found { charter } => {
                Ok((Reply::Command(CommandResult::Founded(self.vault.found(&charter)?)), None))
            }
            Command::Join { charter, secret, certificate_chain_pem } => {
                if let Some(admission) =
                    self.vault.join(&charter, &secret, certificate_chain_pem)?
                {
                    let (node, mode) = (admission.seat.me, charter.mode);
                    tracing::info!(%node, epoch = charter.epoch, %mode, "joined the cluster");
                    self.threads.clear();
                    let start = member::Start {
                        admission,
                        charter,
                        link_certificate: self.vault.link_certificate()?,
                        peer_listener: self.peer.try_clone()?,
                        door: self.door()?,
                    };
                    self.threads = member::start(start, self.execution, self.front)?;
                }
                Ok((Reply::Command(CommandResult::Joined), Some(self.vault.seal()?)))
            }
        }
    }

    fn door(&self) -> anyhow::Result<Door> {
        Ok(Door {
            listener: self.https.try_clone()?,
            certificate: self.vault.https_certificate()?,
            mode: self.vault.evidence().identity.mode,
            enrolment: self.vault.enrolment().cloned(),
            troxy: None,
        })
    }
}
