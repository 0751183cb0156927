//! One start of a node's compartments. They end together, because counters cannot be kept.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::future::select_all;
use tokio::process::Command;
use tokio::time::timeout;
use troika_api::control::{HostSecrets, Launch, Reply};
use troika_api::{Isolation, Mode, NodeInfo, Role, Standing};

use crate::NodeConfig;
use crate::bundle::{Bundle, NODE_DIR_INSIDE};
use crate::compartment::{Compartment, Line};
use crate::folder::Folder;

const LAUNCH_TIMEOUT: Duration = Duration::from_secs(180);
/// For a compartment to follow its sibling, or to finish exiting.
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Incarnation(Vec<Compartment>);

impl Incarnation {
    /// Returns the line to the compartment with the node's keys, and what that says of itself.
    pub async fn launch(
        &mut self,
        config: &NodeConfig,
        folder: &Rc<Folder>,
    ) -> anyhow::Result<(Rc<Line>, NodeInfo)> {
        let roles: &[Role] = match config.isolation() {
            Isolation::Single => &[Role::Single],
            Isolation::Split => &[Role::Replica, Role::Trusted],
        };
        let (bundle, siblings) = (bundle(config, folder)?, troika_platform::random()?);
        // All at once, as an enclave takes a while to start.
        for &role in roles {
            let command = command(config, folder, bundle.as_ref(), role)?;
            self.0.push(Compartment::spawn(role, command, folder.clone())?);
        }

        let mut replica_port = None;
        for &Compartment { role, ref line, .. } in &self.0 {
            let host_secrets =
                || anyhow::Ok(HostSecrets { sealing: folder.sealing_key(role)?, siblings });
            let launch = Launch {
                role,
                mode: config.mode,
                dir: if bundle.is_some() { NODE_DIR_INSIDE.into() } else { folder.dir.clone() },
                https: config.https,
                clients: config.clients,
                peer: config.peer,
                detours: config.detours.clone(),
                administrator: config.administrator,
                replica_port,
                host_secrets: bundle.is_none().then(host_secrets).transpose()?,
                sealed: folder.sealed(role)?,
            };
            // Occlum spins for ever on some faults, such as a damaged image.
            let reply = timeout(LAUNCH_TIMEOUT, line.launch(&launch)).await;
            let reply = reply
                .with_context(|| format!("the {role} compartment did not start in three minutes"))
                .flatten();
            match reply?.map_err(anyhow::Error::msg)? {
                Reply::Listening { port } => replica_port = Some(port),
                Reply::Node(info) => {
                    line.is_member.set(info.standing == Standing::Member);
                    return Ok((line.clone(), *info));
                }
                _ => break,
            }
        }
        bail!("no compartment gave evidence")
    }

    /// Returns when a compartment has ended, and fails unless one asked for a restart.
    pub async fn ending(&mut self) -> anyhow::Result<()> {
        let (asked, first, others) =
            select_all(self.0.iter_mut().map(|one| &mut one.listener)).await;
        let mut asked = asked?;
        for other in others {
            asked = asked || matches!(timeout(LAST_WORDS_TIMEOUT, other).await, Ok(Ok(true)));
        }
        if asked {
            return Ok(());
        }
        let Compartment { role, child, .. } = &mut self.0[first];
        let status = timeout(LAST_WORDS_TIMEOUT, child.wait()).await;
        bail!(
            "the {role} compartment ended: {}",
            status.context("a compartment closed its output")??
        )
    }

    /// Returns once their ports and files are free, and their last words are in the log.
    pub async fn end(mut self) {
        self.0.iter_mut().for_each(|one| _ = one.child.start_kill());
        for one in &mut self.0 {
            one.child.wait().await.ok();
            timeout(LAST_WORDS_TIMEOUT, &mut one.logged).await.ok();
        }
    }
}

fn bundle(config: &NodeConfig, folder: &Folder) -> anyhow::Result<Option<Bundle>> {
    let NodeConfig { mode, bundle, program, .. } = config;
    let Some(dir) = bundle else {
        ensure!(
            *mode == Mode::Native || program.is_some(),
            "{mode} mode needs `bundle` in node.toml; `make enclave` makes one"
        );
        return Ok(None);
    };
    ensure!(*mode != Mode::Native, "node.toml names a bundle, but no `mode` that would use it");
    Bundle::open(&folder.dir.join(dir), *mode).map(Some)
}

fn command(
    config: &NodeConfig,
    folder: &Folder,
    bundle: Option<&Bundle>,
    role: Role,
) -> anyhow::Result<Command> {
    let name = format!("troika-{role}");
    match (bundle, config.program.clone()) {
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
