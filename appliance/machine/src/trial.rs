//! The first boot of an update. If this fails in any way, its unit reboots the machine, and GRUB
//! then takes the partition that was good before.

use std::time::Duration;

use anyhow::Context;
use tokio::time::{sleep, timeout};

use crate::boot_record::BootRecord;
use crate::layout::Layout;
use crate::probe;
use crate::settings::Settings;

const INTERVAL: Duration = Duration::from_secs(1);
/// In a row, so that a node that votes once and then fails does not pass.
const SIGHTINGS: u32 = 10;

pub async fn judge(layout: &Layout) -> anyhow::Result<()> {
    let seconds = Settings::load(layout).unwrap_or_default().trial_seconds();
    let vote_steadily = async {
        let mut sightings = 0;
        while sightings < SIGHTINGS {
            sleep(INTERVAL).await;
            sightings = if probe::votes().await { sightings + 1 } else { 0 };
        }
    };
    let voted = timeout(Duration::from_secs(seconds.into()), vote_steadily).await.ok();
    voted.with_context(|| format!("the node does not vote after {seconds} s"))?;
    BootRecord::settled_on(layout.boot()?.slot).save(layout)
}
