//! The main thread: it obeys the agent, and starts the other threads.

use std::net::TcpListener;
use std::sync::Arc;

use troika_api::control::{Launch, Reply, Request};
use troika_api::{Command, CommandResult, PublicKey, SignedCommand};
use troika_attest::{Keeper, Vault};
use troika_platform::{Platform, SigningKey};
use troika_runtime::{Switchboard, Thread, agent, listen};

use crate::front::Door;
use crate::{Parts, Replica, member};

pub struct Program {
    pub parts: Parts,
    pub launch: Launch,
    pub keeper: Arc<Keeper>,
    pub link_key: SigningKey,
    pub peer: TcpListener,
    https: TcpListener,
}

/// `reach_replica` also gets this program's link key. Returns only if the launch fails.
pub fn serve_with<R: Replica>(
    launch: Launch,
    parts: Parts,
    reach_replica: impl FnOnce(Arc<dyn Platform>, PublicKey) -> anyhow::Result<R>,
) -> anyhow::Result<()> {
    let (platform, link_key) = ((parts.platform)(&launch)?, SigningKey::generate()?);
    let mut replica = reach_replica(platform.clone(), link_key.public()?)?;
    let (verifier, sealed) = (parts.verifier.clone(), launch.sealed.as_ref());
    let vault = Vault::open(
        platform,
        verifier,
        launch.administrator,
        sealed,
        link_key.public()?,
        replica.sibling(),
    )?;
    let keeper = Arc::new(Keeper::new(vault, agent::store));
    let (https, peer) = (listen(launch.https)?, listen(launch.peer)?);
    // Only a new node has something to store, so a node with a full disk can still start.
    if launch.sealed.is_none() {
        keeper.save()?;
    }

    let program = Program { parts, launch, keeper, link_key, peer, https };
    let mut threads = program.start_threads(&mut replica)?;
    agent::obey(program.evidence(), |request| match request {
        Request::Evidence => Ok(program.evidence()),
        Request::Collateral(delivery) => {
            Ok(Reply::Collateral { alarm: program.keeper.vault().take_collateral(delivery) })
        }
        Request::Command(signed) => {
            let (result, has_joined) = program.obey(&signed)?;
            if has_joined {
                threads.clear();
                threads = program.start_threads(&mut replica)?;
            }
            Ok(Reply::Command(result))
        }
    })
}

impl Program {
    fn evidence(&self) -> Reply {
        Reply::Evidence(Box::new(self.keeper.vault().evidence().clone()))
    }

    /// Also returns whether the node has only now become a member.
    fn obey(&self, signed: &SignedCommand) -> anyhow::Result<(CommandResult, bool)> {
        let command = self.keeper.vault().authorize(signed)?;
        Ok(match command {
            Command::Found { charter } => {
                (CommandResult::Founded(self.keeper.vault().found(charter)?), false)
            }
            Command::Join { charter, secret, certificate_chain_pem } => {
                let is_new = self.keeper.vault().join(charter, secret, certificate_chain_pem)?;
                self.keeper.save()?;
                (CommandResult::Joined, is_new)
            }
            Command::SetPolicy(_) => {
                self.keeper.set_policy(signed)?;
                (CommandResult::PolicySet, false)
            }
        })
    }

    /// A node joins once, so the stages are started once in an incarnation.
    fn start_threads(&self, replica: &mut impl Replica) -> anyhow::Result<Vec<Thread>> {
        let certificate = self.keeper.vault().https_certificate()?;
        let (listener, keeper) = (self.https.try_clone()?, self.keeper.clone());
        let door =
            Door { listener, certificate, keeper, clients: self.launch.clients, troxy: None };
        let (mode, enrolment) = (self.launch.mode, self.keeper.vault().enrolment().cloned());
        if let Some(enrolment) = enrolment {
            tracing::info!(node = %enrolment.node, %mode, "starting");
            return member::start(self, enrolment, door, replica);
        }
        tracing::info!(%mode, "waiting to be made part of a cluster");
        let (front, peer) = (self.parts.front, self.peer.try_clone()?);
        Ok(vec![Thread::spawn("waiting", move || async move {
            let _listener = front(door)?;
            Switchboard::default().operate(peer).await
        })?])
    }
}
