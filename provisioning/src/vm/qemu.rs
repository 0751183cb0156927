//! A QEMU process that outlives this command. It is identified by its folder, and stopped through
//! its monitor.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::supervisor;

pub const PROGRAM: &str = "qemu-system-x86_64";
pub const MISSING: &str =
    "cannot run QEMU; on Debian or Ubuntu, install qemu-system-x86 and qemu-utils";
const MONITOR: &str = "monitor";
const LOG: &str = "qemu.log";
const TIMEOUT: Duration = Duration::from_secs(30);
/// QEMU listens on its monitor socket before it has finished starting.
const STARTUP_DELAY: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(20);
/// Ten times as long as the firmware takes under emulation.
const FIRMWARE_TIME_MAX: Duration = Duration::from_secs(2);

/// QEMU runs in this folder, so that no user-supplied path needs escaping for its option syntax.
pub struct Qemu(pub PathBuf);

impl Qemu {
    pub async fn start(&self, arguments: &[&str]) -> Result<()> {
        fs::create_dir_all(&self.0)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["vm", "keep", "--", "-nodefaults", "-display", "none", "-monitor"]);
        command.arg(format!("unix:{MONITOR},server=on,wait=off")).args(arguments);
        command.current_dir(&self.0).process_group(0).stdin(Stdio::null()).stdout(Stdio::null());
        let mut child = command.stderr(File::create(self.0.join(LOG))?).spawn()?;
        loop {
            let was_listening = self.is_running();
            tokio::time::sleep(STARTUP_DELAY).await;
            match child.try_wait()? {
                Some(_) => return Err(self.exit_reason()),
                None if was_listening => return Ok(()),
                None => {}
            }
        }
    }

    pub fn is_running(&self) -> bool {
        self.monitor().is_ok()
    }

    pub fn exit_reason(&self) -> anyhow::Error {
        let log = fs::read_to_string(self.0.join(LOG)).unwrap_or_default();
        anyhow!("the QEMU in {} has ended: {}", self.0.display(), log.trim())
    }

    /// Connects to the monitor. During a reboot, it waits for the next QEMU process.
    fn monitor(&self) -> io::Result<UnixStream> {
        let (dir, deadline) = (File::open(&self.0)?, Instant::now() + TIMEOUT);
        // Socket paths have a short length limit, which the folder's path may exceed.
        let path = format!("/proc/self/fd/{}/{MONITOR}", dir.as_raw_fd());
        loop {
            match UnixStream::connect(&path) {
                Err(_) if supervisor::is_running(&self.0) && Instant::now() < deadline => {
                    std::thread::sleep(PAUSE);
                }
                outcome => return outcome,
            }
        }
    }
}

/// In some nested VMs, KVM is available but far slower than emulation. So this times a diskless VM
/// through its firmware.
pub async fn has_fast_kvm() -> bool {
    let arguments = "-nodefaults -display none -machine q35 -accel kvm -cpu host -device VGA \
                     -boot reboot-timeout=0 -no-reboot";
    let mut command = tokio::process::Command::new(PROGRAM);
    command.args(arguments.split(' ')).stdin(Stdio::null()).kill_on_drop(true);
    let outcome = tokio::time::timeout(FIRMWARE_TIME_MAX, command.output()).await;
    matches!(outcome, Ok(Ok(output)) if output.status.success())
}

/// Stops all of them in parallel, and returns when they have exited.
pub fn stop<'a>(all: impl Iterator<Item = &'a Qemu> + Clone) -> Result<()> {
    // A QEMU that is exiting for a reboot misses the command, so repeat it for the next process.
    loop {
        let monitors: Vec<_> = all.clone().filter_map(|qemu| qemu.monitor().ok()).collect();
        if monitors.is_empty() {
            return Ok(());
        }
        for mut monitor in &monitors {
            monitor.write_all(b"quit\n").ok();
        }
        for mut monitor in monitors {
            monitor.set_read_timeout(Some(TIMEOUT))?;
            match io::copy(&mut monitor, &mut io::sink()) {
                Err(error) if error.kind() != io::ErrorKind::ConnectionReset => {
                    return Err(error).context("a QEMU process did not exit");
                }
                _ => {}
            }
        }
    }
}
