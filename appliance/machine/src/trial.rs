//! Checks the first boot of an update. If the check fails, its systemd unit reboots the machine,
//! and GRUB boots the previous partition.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

use crate::boot_record::BootRecord;
use crate::layout::MachineLayout;
use crate::probe;
use crate::settings::MachineSettings;

const INTERVAL: Duration = Duration::from_secs(1);
/// Consecutive probes, so that a node that votes once and then fails does not pass.
const PROBES_REQUIRED: u32 = 10;

pub async fn run(layout: &MachineLayout) -> Result<()> {
    let seconds = MachineSettings::load(layout).unwrap_or_default().trial_seconds();
    let vote_steadily = async {
        let mut successes = 0;
        while successes < PROBES_REQUIRED {
            sleep(INTERVAL).await;
            successes = if probe::is_voting().await { successes + 1 } else { 0 };
        }
    };
    let voted = timeout(Duration::from_secs(seconds.into()), vote_steadily).await.ok();
    voted.with_context(|| format!("the node does not vote after {seconds} s"))?;
    BootRecord::committed(layout.boot()?.slot).save(layout)
}
