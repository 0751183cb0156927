//! Starts a new QEMU process for each boot of a VM. The emulator keeps translated code from the
//! previous boot, which can slow UEFI down so much that the firmware never gets past its timer.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use super::qemu::{MISSING, PROGRAM};

const LOCK: &str = "keeper";

/// Runs in the VM's folder, until QEMU exits for any reason other than a reset.
pub fn run(arguments: &[String]) -> Result<()> {
    let lock = File::create(LOCK)?;
    lock.lock()?;
    while ends_in_reset(arguments)? {}
    Ok(())
}

pub fn is_running(dir: &Path) -> bool {
    File::open(dir.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

fn ends_in_reset(arguments: &[String]) -> Result<bool> {
    let mut command = Command::new(PROGRAM);
    command.args(arguments).args(["-no-reboot", "-qmp", "stdio"]);
    let mut qemu = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context(MISSING)?;
    let (commands, events) = qemu.stdin.as_mut().zip(qemu.stdout.as_mut()).context(MISSING)?;
    // If QEMU has already exited, it has logged the reason.
    commands.write_all(br#"{"execute": "qmp_capabilities"}"#).ok();
    let was_reset = BufReader::new(events).lines().map_while(Result::ok).any(|it| is_reset(&it));
    qemu.wait()?;
    Ok(was_reset)
}

fn is_reset(event: &str) -> bool {
    let event: Value = serde_json::from_str(event).unwrap_or_default();
    event["data"]["reason"].as_str().is_some_and(|reason| reason.ends_with("-reset"))
}
