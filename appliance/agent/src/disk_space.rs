//! Measures the node's disk, for the cluster's quota and for scheduled backups.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use nix::sys::statvfs::statvfs;
use tokio::task::spawn_blocking;
use tokio::time::{MissedTickBehavior, interval};
use troika_api::DiskSpace;

use crate::folder::{DATA, QUARANTINED};
use crate::node::NodeHandle;

const INTERVAL: Duration = Duration::from_secs(2);
/// The same reserve as the replicas subtract from a disk when they compute the quota.
const RESERVE_BYTES_MAX: u64 = 256 << 20;

struct FileSystem {
    device: u64,
    total_bytes: u64,
    free_bytes: u64,
}

impl FileSystem {
    fn of(dir: &Path) -> Result<Self> {
        let measure = || {
            let space = statvfs(dir)?;
            let bytes = |blocks: u64| blocks.saturating_mul(space.fragment_size());
            let (total_bytes, free_bytes) =
                (bytes(space.blocks()), bytes(space.blocks_available()));
            anyhow::Ok(Self { device: dir.metadata()?.dev(), total_bytes, free_bytes })
        };
        measure().with_context(|| format!("cannot measure the free space in {}", dir.display()))
    }

    /// The data folder may be a mount point, and does not exist before the node joins a cluster.
    fn of_data(node_dir: &Path) -> Result<Self> {
        let data = node_dir.join(DATA);
        Self::of(if data.exists() { &data } else { node_dir })
    }
}

pub async fn report(node: &NodeHandle, node_dir: &Path) -> ! {
    let (mut ticks, mut has_warned) = (interval(INTERVAL), false);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        // On another thread, because the disk may stall.
        let dir = node_dir.to_owned();
        match spawn_blocking(move || measure(&dir)).await.unwrap_or_else(|error| Err(error.into()))
        {
            // This fails while the node is in no cluster, or has no quorum.
            Ok(disk) => _ = node.report_disk_space(disk).await,
            Err(error) if !std::mem::replace(&mut has_warned, true) => tracing::warn!("{error:#}"),
            Err(_) => {}
        }
    }
}

fn measure(node_dir: &Path) -> Result<DiskSpace> {
    let FileSystem { device, total_bytes, free_bytes } = FileSystem::of_data(node_dir)?;
    // Some network file systems report no size. That must not become a quota of zero.
    ensure!(total_bytes > 0, "the file system of {} reports no size", node_dir.display());
    let capacity_bytes = free_bytes.saturating_add(data_bytes(node_dir, device));
    Ok(DiskSpace { free_bytes, capacity_bytes })
}

/// The space that the replica's files take on this device.
fn data_bytes(node_dir: &Path, device: u64) -> u64 {
    let folders = QUARANTINED.into_iter().chain([DATA]);
    let entries = folders.flat_map(|name| fs::read_dir(node_dir.join(name))).flatten().flatten();
    let files = entries.flat_map(|entry| entry.metadata()).filter(|file| file.dev() == device);
    files.map(|file| file.blocks() * 512).sum()
}

/// Fails if `bytes` more in `backups` would take space that the store or the reserve needs.
pub async fn check_backup_fits(
    node_dir: &Path,
    backups: &Path,
    stored_bytes: u64,
    bytes: u64,
) -> Result<()> {
    let (node_dir, backups) = (node_dir.to_owned(), backups.to_owned());
    let check = move || {
        let target = FileSystem::of(&backups)?;
        let is_shared = target.device == FileSystem::of_data(&node_dir)?.device;
        let store_bytes = match is_shared {
            true => store_needs(stored_bytes, data_bytes(&node_dir, target.device)),
            false => 0,
        };
        check_fits(&target, store_bytes, bytes)
    };
    spawn_blocking(check).await?
}

/// The quota follows the free space, so on a shared file system each backup lowers it. The store
/// must still be able to grow by half, and its files may take twice its size.
fn store_needs(stored_bytes: u64, data_bytes: u64) -> u64 {
    stored_bytes.saturating_mul(3).saturating_sub(data_bytes)
}

fn check_fits(target: &FileSystem, store_bytes: u64, bytes: u64) -> Result<()> {
    let kept_free = store_bytes.saturating_add(RESERVE_BYTES_MAX.min(target.total_bytes / 2));
    ensure!(
        target.total_bytes == 0 || target.free_bytes >= kept_free.saturating_add(bytes),
        "it does not fit on the disk, which has {} free and must keep {} free. Enlarge the disk, keep fewer backups, or set `backups` in node.toml to another disk",
        ByteSize(target.free_bytes),
        ByteSize(kept_free),
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn the_capacity_counts_the_data_and_quarantined_files_but_no_backups() {
        let dir = tempfile::tempdir().unwrap();
        let used =
            || measure(dir.path()).map(|disk| disk.capacity_bytes - disk.free_bytes).unwrap();
        assert_eq!(used(), 0);
        for name in [DATA, "damaged", "backups"] {
            let mut bytes = vec![0; MIB as usize];
            openssl::rand::rand_bytes(&mut bytes).unwrap();
            fs::create_dir(dir.path().join(name)).unwrap();
            crate::files::write_atomically(&dir.path().join(name).join("file"), &bytes, 0o600)
                .unwrap();
        }
        assert_eq!(used() / MIB, 2);
    }

    #[test]
    fn a_backup_leaves_the_reserve_and_space_for_the_store_to_grow() {
        let fits = |total: u64, free: u64, store_bytes, backup: u64| {
            let disk = FileSystem { device: 0, total_bytes: total * MIB, free_bytes: free * MIB };
            check_fits(&disk, store_bytes, backup * MIB).is_ok()
        };
        assert!(fits(3000, 756, 0, 500) && !fits(3000, 755, 0, 500));
        assert!(fits(100, 60, 0, 10) && !fits(100, 60, 0, 11));
        let store = store_needs(500 * MIB, 600 * MIB);
        assert!(fits(3000, 1656, store, 500) && !fits(3000, 1655, store, 500));
        assert!(!fits(3000, 3000, store_needs(u64::MAX, 0), 1));
    }
}
