//! One start of a node's compartments. They end together, because counters cannot be kept.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::future::select_all;
use serde::Serialize;
use tokio::process::Command;
use tokio::time::timeout;
use troika_api::{EventKind, Isolation, MembershipState, Mode, NodeInfo, Role};
use troika_control::messages::{Launch, OrderingPorts, Reply};
use troika_platform::{HostSecrets, random};

use crate::NodeConfig;
use crate::compartment::{Compartment, Line};
use crate::enclave_package::{EnclavePackage, NODE_DIR_INSIDE};
use crate::folder::Folder;

const LAUNCH_TIMEOUT: Duration = Duration::from_secs(180);
/// For a compartment to follow its sibling, or to finish exiting.
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Incarnation(Vec<Compartment>);

/// Why a node is to be started again.
pub enum Ending {
    Requested,
    Crashed(Role, ExitStatus),
}

/// What the programs of one start have in common.
struct Launcher<'a> {
    config: &'a NodeConfig,
    folder: &'a Rc<Folder>,
    bundle: Option<EnclavePackage>,
    siblings: [u8; 32],
    broker_secret: [u8; 32],
}

impl Incarnation {
    /// Returns the line to the compartment with the node's keys, and what that says of itself.
    pub async fn launch(
        &mut self,
        config: &NodeConfig,
        folder: &Rc<Folder>,
    ) -> anyhow::Result<(Rc<Line>, NodeInfo)> {
        let (bundle, siblings, broker_secret) = (bundle(config, folder)?, random()?, random()?);
        let launcher = Launcher { config, folder, bundle, siblings, broker_secret };
        let (trusted, replica_port) = match config.isolation() {
            Isolation::Single => self.spawn(&launcher, [Role::Single]).map(|[one]| (one, None))?,
            Isolation::Split => {
                let [replica, trusted] = self.spawn(&launcher, [Role::Replica, Role::Trusted])?;
                (trusted, Some(launcher.port_of(&replica).await?))
            }
        };

        let launch = Launch { replica_port, ..launcher.launch_of(trusted.role)? };
        let mut reply = begin(&trusted, &launch).await?;
        if let Reply::Summons = reply {
            let [preparation, confirmation, broker] =
                self.spawn(&launcher, [Role::Preparation, Role::Confirmation, Role::Broker])?;
            let ports = OrderingPorts {
                preparation: launcher.port_of(&preparation).await?,
                confirmation: launcher.port_of(&confirmation).await?,
                broker: launcher.port_of(&broker).await?,
            };
            reply = begin(&trusted, &ports).await?;
        }
        let Reply::Node(info) = reply else { bail!("no compartment gave evidence") };
        trusted.is_member.set(info.standing == MembershipState::Member);
        Ok((trusted, *info))
    }

    /// All at once, as an enclave takes a while to start.
    fn spawn<const N: usize>(
        &mut self,
        Launcher { config, folder, bundle, .. }: &Launcher,
        roles: [Role; N],
    ) -> anyhow::Result<[Rc<Line>; N]> {
        let first = self.0.len();
        for role in roles {
            let command = command(config, folder, bundle.as_ref(), role)?;
            self.0.push(Compartment::spawn(role, command, Rc::clone(folder))?);
        }
        Ok(std::array::from_fn(|at| self.0[first + at].line.clone()))
    }

    /// Returns when a compartment has ended. It fails if that gave up of its own accord, because
    /// another start would not help.
    pub async fn ending(&mut self) -> anyhow::Result<Ending> {
        let (asked, first, others) =
            select_all(self.0.iter_mut().map(|one| &mut one.listener)).await;
        let mut asked = asked?;
        for other in others {
            asked = asked || matches!(timeout(LAST_WORDS_TIMEOUT, other).await, Ok(Ok(true)));
        }
        if asked {
            return Ok(Ending::Requested);
        }
        if let Some(crash) = self.crash().await {
            return Ok(crash);
        }
        let Compartment { line, child, .. } = &mut self.0[first];
        let role = line.role;
        let status = timeout(LAST_WORDS_TIMEOUT, child.wait()).await;
        bail!(
            "the {role} compartment ended: {}",
            status.context("a compartment closed its output")??
        )
    }

    /// The siblings of one that crashes give up, and may be seen to end first.
    pub async fn crash(&mut self) -> Option<Ending> {
        for Compartment { line, child, .. } in &mut self.0 {
            if let Ok(Ok(status)) = timeout(LAST_WORDS_TIMEOUT, child.wait()).await
                && !matches!(status.code(), Some(0 | 1))
            {
                return Some(Ending::Crashed(line.role, status));
            }
        }
        None
    }

    /// Returns once their ports and files are free, and their last words are in the log. It gives
    /// the event for a crash.
    pub async fn end(mut self, ending: Option<&Ending>) -> Option<EventKind> {
        self.0.iter_mut().for_each(|one| _ = one.child.start_kill());
        let mut crash = None;
        for one in &mut self.0 {
            one.child.wait().await.ok();
            let reason = timeout(LAST_WORDS_TIMEOUT, &mut one.logged).await;
            if let Some(Ending::Crashed(role, status)) = ending
                && *role == one.line.role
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
    async fn port_of(&self, line: &Line) -> anyhow::Result<u16> {
        match begin(line, &self.launch_of(line.role)?).await? {
            Reply::Listening { port } => Ok(port),
            _ => bail!("the {} compartment named no port", line.role),
        }
    }

    fn launch_of(&self, role: Role) -> anyhow::Result<Launch> {
        let Self { config, folder, ref bundle, siblings, broker_secret } = *self;
        let host_secrets =
            || anyhow::Ok(HostSecrets { sealing: folder.sealing_key(role)?, siblings });
        let needs_host_secrets = bundle.is_none() && role != Role::Broker;
        Ok(Launch {
            role,
            mode: config.mode,
            dir: if bundle.is_some() { NODE_DIR_INSIDE.into() } else { folder.dir.clone() },
            https: config.https,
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

/// Occlum spins for ever on some faults, such as a damaged image.
async fn begin(line: &Line, message: &impl Serialize) -> anyhow::Result<Reply> {
    let reply = timeout(LAUNCH_TIMEOUT, line.launch(message)).await;
    let late = || format!("the {} compartment did not start in three minutes", line.role);
    reply.with_context(late)??.map_err(anyhow::Error::msg)
}

fn bundle(config: &NodeConfig, folder: &Folder) -> anyhow::Result<Option<EnclavePackage>> {
    let NodeConfig { mode, bundle, program, .. } = config;
    let Some(dir) = bundle else {
        ensure!(
            *mode == Mode::Native || program.is_some(),
            "{mode} mode needs `bundle` in node.toml; `make enclave` makes one"
        );
        return Ok(None);
    };
    ensure!(*mode != Mode::Native, "node.toml names a bundle, but no `mode` that would use it");
    EnclavePackage::open(&folder.dir.join(dir), *mode).map(Some)
}

fn command(
    config: &NodeConfig,
    folder: &Folder,
    bundle: Option<&EnclavePackage>,
    role: Role,
) -> anyhow::Result<Command> {
    let name = format!("troika-{role}");
    match (bundle, config.program.clone()) {
        (Some(bundle), _) if role == Role::Broker => Ok(Command::new(bundle.broker())),
        (Some(bundle), program) => {
            bundle.command(role, &folder.dir, &program.unwrap_or(PathBuf::from("/bin").join(name)))
        }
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
