//! Records which root partition boots. The record is a GRUB environment block of one sector in its
//! own partition, so a power failure leaves the old record or the new. packer/grub.cfg also reads
//! it.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use crate::layout::{MachineLayout, RootSlot};

const PARTITION: &str = "record";
const HEADER: &str = "# GRUB Environment Block\n";
const BYTES: usize = 512;
/// GRUB writes only to files, so the partition is a tar archive of one file. This skips the tar
/// header.
const OFFSET: u64 = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BootRecord {
    pub good: RootSlot,
    /// The slot to boot once. GRUB clears this field before booting it.
    pub trial: Option<RootSlot>,
    /// The release of the last trial boot. It is cleared when the trial passes or another update is
    /// staged.
    pub tried: Option<String>,
}

impl BootRecord {
    /// A damaged record gets the same defaults as in GRUB.
    pub fn load(layout: &MachineLayout) -> Result<Self> {
        let mut bytes = [0; BYTES];
        let file = File::open(layout.partition(PARTITION));
        let read = file.and_then(|file| file.read_exact_at(&mut bytes, OFFSET));
        read.context("cannot read the boot record")?;

        let text = String::from_utf8_lossy(&bytes);
        let lines = text.strip_prefix(HEADER).unwrap_or_default().lines();
        let value = |name| {
            lines.clone().find_map(|line| line.strip_prefix(name)).filter(|it| !it.is_empty())
        };
        let slot = |name| value(name).and_then(|slot| RootSlot::parse(slot).ok());
        Ok(Self {
            good: slot("good=").unwrap_or(RootSlot::A),
            trial: slot("trial="),
            tried: value("tried=").map(str::to_owned),
        })
    }

    pub fn committed(good: RootSlot) -> Self {
        Self { good, trial: None, tried: None }
    }

    pub fn save(&self, layout: &MachineLayout) -> Result<()> {
        let (good, trial) = (self.good.name(), self.trial.map_or("", RootSlot::name));
        let tried = self.tried.as_deref().unwrap_or_default();
        let text = format!("{HEADER}good={good}\ntrial={trial}\ntried={tried}\n");
        let write = || {
            let file = OpenOptions::new().write(true).open(layout.partition(PARTITION))?;
            file.write_all_at(format!("{text:#<BYTES$}").as_bytes(), OFFSET)?;
            file.sync_all()
        };
        write().context("cannot write the boot record")
    }
}
