//! One run of a node's compartments. They stop together, because the trusted counters do not
//! survive a restart.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{join_all, select_all};
use serde::Serialize;
use tokio::process::Command;
use tokio::time::timeout;
use troika_api::CompartmentRole::{Broker, Confirmation, Preparation, Replica, Single, Trusted};
use troika_api::{CompartmentRole, EventKind, Isolation, MembershipState, Mode, NodeInfo};
use troika_control::messages::{CompartmentReply, Launch, OrderingPorts};
use troika_platform::{HostSecrets, random};

use crate::NodeConfig;
use crate::compartment::{CompartmentHandle, CompartmentProcess};
use crate::enclave_package::{EnclavePackage, NODE_DIR_INSIDE};
use crate::folder::NodeFolder;

const LAUNCH_TIMEOUT: Duration = Duration::from_secs(180);
/// How long a compartment gets to exit after another has exited, or after closing its output.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct RunningCompartments(Vec<CompartmentProcess>);

pub enum NodeExit {
    Requested,
    Crashed(CompartmentRole, ExitStatus),
}

/// The settings and secrets that all compartments of one incarnation share.
struct Launcher<'a> {
    config: &'a NodeConfig,
    folder: &'a Rc<NodeFolder>,
    package: Option<EnclavePackage>,
    compartment_secret: [u8; 32],
    broker_secret: [u8; 32],
}

impl RunningCompartments {
    /// Returns the handle of the compartment that holds the node's keys, and the node's
    /// description.
    pub async fn launch(
        &mut self,
        config: &NodeConfig,
        folder: &Rc<NodeFolder>,
    ) -> Result<(Rc<CompartmentHandle>, NodeInfo)> {
        let (package, compartment_secret, broker_secret) =
            (open_package(config, folder)?, random()?, random()?);
        let launcher = Launcher { config, folder, package, compartment_secret, broker_secret };
        let (trusted, replica_port) = match config.isolation() {
            Isolation::Single => self.spawn(&launcher, [Single]).map(|[one]| (one, None))?,
            Isolation::Split => {
                let [replica, trusted] = self.spawn(&launcher, [Replica, Trusted])?;
                (trusted, Some(launcher.launch_listener(&replica).await?))
            }
        };

        let launch = Launch { replica_port, ..launcher.launch_message(trusted.role)? };
        let mut reply = send_launch(&trusted, &launch).await?;
        if let CompartmentReply::StartOrdering = reply {
            let [preparation, confirmation, broker] =
                self.spawn(&launcher, [Preparation, Confirmation, Broker])?;
            let ports = OrderingPorts {
                preparation: launcher.launch_listener(&preparation).await?,
                confirmation: launcher.launch_listener(&confirmation).await?,
                broker: launcher.launch_listener(&broker).await?,
            };
            reply = send_launch(&trusted, &ports).await?;
        }
        let CompartmentReply::Node(info) = reply else { bail!("no compartment gave evidence") };
        trusted.is_member.set(info.membership == MembershipState::Member);
        Ok((trusted, *info))
    }

    /// Starts the roles in parallel, because enclaves start slowly.
    fn spawn<const N: usize>(
        &mut self,
        launcher: &Launcher,
        roles: [CompartmentRole; N],
    ) -> Result<[Rc<CompartmentHandle>; N]> {
        let first = self.0.len();
        for role in roles {
            let command = launcher.command(role)?;
            self.0.push(CompartmentProcess::spawn(role, command, launcher.folder.clone())?);
        }
        Ok(std::array::from_fn(|at| self.0[first + at].handle.clone()))
    }

    /// Waits until a compartment exits. Fails if it exited deliberately, because a restart would
    /// not help.
    pub async fn wait(&mut self) -> Result<NodeExit> {
        let (restart_requested, first, others) =
            select_all(self.0.iter_mut().map(|one| &mut one.listener)).await;
        let mut restart_requested = restart_requested?;
        for other in others {
            restart_requested =
                restart_requested || matches!(timeout(EXIT_TIMEOUT, other).await, Ok(Ok(true)));
        }
        if restart_requested {
            return Ok(NodeExit::Requested);
        }
        if let Some(crash) = self.find_crash().await {
            return Ok(crash);
        }
        let CompartmentProcess { handle, child, .. } = &mut self.0[first];
        let role = handle.role;
        let status = timeout(EXIT_TIMEOUT, child.wait()).await;
        let status = status.context("a compartment closed its output")??;
        bail!("the {role} compartment ended: {status}")
    }

    /// For a failed launch. A replica that finds its files damaged asks for a restart, and may do
    /// so while other compartments are still starting.
    pub async fn has_requested_restart(&mut self) -> bool {
        let listeners = self.0.iter_mut().map(|one| timeout(EXIT_TIMEOUT, &mut one.listener));
        join_all(listeners).await.iter().any(|requested| matches!(requested, Ok(Ok(true))))
    }

    /// Checks every compartment: when one crashes the others exit too, and may be noticed first.
    pub async fn find_crash(&mut self) -> Option<NodeExit> {
        for CompartmentProcess { handle, child, .. } in &mut self.0 {
            if let Ok(Ok(status)) = timeout(EXIT_TIMEOUT, child.wait()).await
                && !matches!(status.code(), Some(0 | 1))
            {
                return Some(NodeExit::Crashed(handle.role, status));
            }
        }
        None
    }

    /// Returns once the compartments have released their ports and files and their output is
    /// logged. After a crash, it returns the event to record.
    pub async fn stop(mut self, ending: Option<&NodeExit>) -> Option<EventKind> {
        self.0.iter_mut().for_each(|one| _ = one.child.start_kill());
        let mut crash = None;
        for one in &mut self.0 {
            one.child.wait().await.ok();
            let reason = timeout(EXIT_TIMEOUT, &mut one.logged).await;
            if let Some(NodeExit::Crashed(role, status)) = ending
                && *role == one.handle.role
            {
                let reason = reason.ok().and_then(Result::ok).flatten();
                let reason = reason.unwrap_or_else(|| format!("it ended with {status}"));
                crash = Some(EventKind::Crashed { compartment: role.to_string(), reason });
            }
        }
        crash
    }
}

impl Launcher<'_> {
    fn command(&self, role: CompartmentRole) -> Result<Command> {
        let Self { config, folder, package, .. } = self;
        let name = format!("troika-{role}");
        match (package, config.program.clone()) {
            (Some(package), _) if role == Broker => Ok(Command::new(package.broker())),
            (Some(package), program) => package.command(
                role,
                &folder.dir,
                &program.unwrap_or(PathBuf::from("/bin").join(name)),
            ),
            (None, Some(program)) => Ok(Command::new(folder.dir.join(program))),
            (None, None) => {
                // `cargo install` gives `troika` alone, which plays each role under that role's name.
                let own = std::env::current_exe()?;
                let beside = own.with_file_name(&name);
                let mut command = Command::new(if beside.exists() { beside } else { own });
                command.arg0(name);
                Ok(command)
            }
        }
    }

    async fn launch_listener(&self, handle: &CompartmentHandle) -> Result<u16> {
        match send_launch(handle, &self.launch_message(handle.role)?).await? {
            CompartmentReply::Listening { port } => Ok(port),
            _ => bail!("the {} compartment did not report a port", handle.role),
        }
    }

    fn launch_message(&self, role: CompartmentRole) -> Result<Launch> {
        let Self { config, folder, ref package, compartment_secret, broker_secret } = *self;
        let host_secrets = || {
            anyhow::Ok(HostSecrets {
                sealing: folder.sealing_key(role)?,
                local_attestation: compartment_secret,
            })
        };
        let needs_host_secrets = package.is_none() && role != Broker;
        Ok(Launch {
            role,
            mode: config.mode,
            dir: if package.is_some() { NODE_DIR_INSIDE.into() } else { folder.dir.clone() },
            https: config.https,
            etcd: config.etcd,
            clients: config.clients,
            peer: config.peer,
            detours: config.detours.clone(),
            administrator: config.administrator,
            replica_port: None,
            host_secrets: needs_host_secrets.then(host_secrets).transpose()?,
            broker_secret,
            sealed: folder.sealed(role)?,
        })
    }
}

/// Has a timeout, because Occlum spins forever on some faults, such as a damaged image.
async fn send_launch(
    handle: &CompartmentHandle,
    message: &impl Serialize,
) -> Result<CompartmentReply> {
    let reply = timeout(LAUNCH_TIMEOUT, handle.launch(message)).await;
    let late = || format!("the {} compartment did not start in three minutes", handle.role);
    reply.with_context(late)??.map_err(anyhow::Error::msg)
}

fn open_package(config: &NodeConfig, folder: &NodeFolder) -> Result<Option<EnclavePackage>> {
    let NodeConfig { mode, bundle: package, program, .. } = config;
    let Some(dir) = package else {
        ensure!(
            *mode == Mode::Native || program.is_some(),
            "{mode} mode needs `bundle` in node.toml; `make enclave` makes one"
        );
        return Ok(None);
    };
    ensure!(*mode != Mode::Native, "node.toml names a bundle, but no `mode` that would use it");
    EnclavePackage::open(&folder.dir.join(dir), *mode).map(Some)
}
