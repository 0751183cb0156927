//! A QEMU that outlives this command. It is known by its folder, and ended through its monitor.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};

use super::keeper;

pub const PROGRAM: &str = "qemu-system-x86_64";
pub const MISSING: &str =
    "cannot run QEMU; on Debian or Ubuntu, install qemu-system-x86 and qemu-utils";
const MONITOR: &str = "monitor";
const LOG: &str = "qemu.log";
const PATIENCE: Duration = Duration::from_secs(30);
/// QEMU listens at its monitor before it has opened all else.
const SETTLING: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(20);
/// Ten times what emulation takes.
const FIRMWARE_TIME_MAX: Duration = Duration::from_secs(2);

/// It works in this folder, so no path of the user's has to pass QEMU's syntax.
pub struct Qemu(pub PathBuf);

impl Qemu {
    pub async fn start(&self, arguments: &[&str]) -> anyhow::Result<()> {
        fs::create_dir_all(&self.0)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["vm", "keep", "--", "-nodefaults", "-display", "none", "-monitor"]);
        command.arg(format!("unix:{MONITOR},server=on,wait=off")).args(arguments);
        command.current_dir(&self.0).process_group(0).stdin(Stdio::null()).stdout(Stdio::null());
        let mut child = command.stderr(File::create(self.0.join(LOG))?).spawn()?;
        loop {
            let was_listening = self.is_running();
            tokio::time::sleep(SETTLING).await;
            match child.try_wait()? {
                Some(_) => return Err(self.last_words()),
                None if was_listening => return Ok(()),
                None => {}
            }
        }
    }

    pub fn is_running(&self) -> bool {
        self.monitor().is_ok()
    }

    pub fn check_running(&self) -> anyhow::Result<()> {
        self.monitor().map(drop).map_err(|_| self.last_words())
    }

    fn last_words(&self) -> anyhow::Error {
        let log = fs::read_to_string(self.0.join(LOG)).unwrap_or_default();
        anyhow!("the QEMU in {} has ended: {}", self.0.display(), log.trim())
    }

    /// In a reboot, it waits for the next QEMU's.
    fn monitor(&self) -> io::Result<UnixStream> {
        let (dir, deadline) = (File::open(&self.0)?, Instant::now() + PATIENCE);
        // A socket's path can be only short, and the folder's may be long.
        let path = format!("/proc/self/fd/{}/{MONITOR}", dir.as_raw_fd());
        loop {
            match UnixStream::connect(&path) {
                Err(_) if keeper::is_in(&self.0) && Instant::now() < deadline => {
                    std::thread::sleep(PAUSE);
                }
                outcome => return outcome,
            }
        }
    }
}

/// In some nested machines KVM opens, and then is far slower than emulation. So it must first
/// take a machine with no disk to the end of its firmware.
pub async fn has_quick_kvm() -> bool {
    let arguments = "-nodefaults -display none -machine q35 -accel kvm -cpu host -device VGA \
                     -boot reboot-timeout=0 -no-reboot";
    let mut command = tokio::process::Command::new(PROGRAM);
    command.args(arguments.split(' ')).stdin(Stdio::null()).kill_on_drop(true);
    let outcome = tokio::time::timeout(FIRMWARE_TIME_MAX, command.output()).await;
    matches!(outcome, Ok(Ok(output)) if output.status.success())
}

/// All at once. Returns when they have ended.
pub fn stop<'a>(all: impl Iterator<Item = &'a Qemu> + Clone) -> anyhow::Result<()> {
    // One that is ending for a reboot does not hear this, and its successor must.
    loop {
        let monitors: Vec<_> = all.clone().filter_map(|qemu| qemu.monitor().ok()).collect();
        if monitors.is_empty() {
            return Ok(());
        }
        for mut monitor in &monitors {
            monitor.write_all(b"quit\n").ok();
        }
        for mut monitor in monitors {
            monitor.set_read_timeout(Some(PATIENCE))?;
            match io::copy(&mut monitor, &mut io::sink()) {
                Err(error) if error.kind() != io::ErrorKind::ConnectionReset => {
                    return Err(error).context("a QEMU does not end");
                }
                _ => {}
            }
        }
    }
}
