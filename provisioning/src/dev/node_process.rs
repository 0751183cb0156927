//! One `troika node`, with its output in a log file.

use std::fs::OpenOptions;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::time::timeout;

const LOG: &str = "node.log";
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct NodeProcess {
    child: Child,
    log: PathBuf,
}

impl NodeProcess {
    pub fn spawn(troika: &Path, dir: &Path) -> Result<Self> {
        let log = dir.join(LOG);
        let file = OpenOptions::new().append(true).create(true).open(&log);
        let file = file.with_context(|| format!("cannot write {}", log.display()))?;
        let mut command = Command::new(troika);
        command.arg("node").arg("--dir").arg(dir).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(file);
        let child =
            command.spawn().with_context(|| format!("cannot start {}", troika.display()))?;
        Ok(Self { child, log })
    }

    /// `None` once the process is known to have exited.
    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// The reason for exiting that the agent logged, if there is one.
    pub fn exit_reason(&self) -> Option<String> {
        let log = String::from_utf8_lossy(&std::fs::read(&self.log).ok()?).into_owned();
        let (before, words) = log.rsplit_once("troika: ")?;
        // A failing compartment logs its reason just before this, followed by the other
        // compartment's error.
        let reason = before.lines().rev().map_while(|line| line.split_once(" ERROR ")).last();
        // If the agent's message has the reason, the earlier errors are only consequences.
        let reason = reason.filter(|_| words.contains(" compartment ended"));
        Some(reason.map_or(words, |(_, reason)| reason).trim().to_owned())
    }

    pub async fn stop(&mut self) {
        // Signal the agent, which stops its compartments. A stopped group needs SIGCONT to react.
        if let Some(pid) = self.pid().map(|pid| Pid::from_raw(pid.cast_signed())) {
            nix::sys::signal::kill(pid, Signal::SIGTERM).ok();
            killpg(pid, Signal::SIGCONT).ok();
            if timeout(STOP_TIMEOUT, self.child.wait()).await.is_err() {
                killpg(pid, Signal::SIGKILL).ok();
                self.child.wait().await.ok();
            }
        }
    }
}
