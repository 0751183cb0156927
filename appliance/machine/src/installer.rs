//! The only part that writes a root partition. It takes what the image's key has signed, so an
//! exploited agent cannot make itself last.

use std::fs::{self, OpenOptions};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, ensure};
use openssl::sha::Sha256;
use troika_agent::installer::{Errand, Machine};
use troika_wire::Digest;

use crate::Manifest;
use crate::boot_record::BootRecord;
use crate::layout::{INSTALLER_SOCKET, Layout, UPDATE_KEY, systemctl};

const ERRAND_BYTES_MAX: u64 = 1024;
const PATIENCE: Duration = Duration::from_secs(120);
const PIECE_BYTES: usize = 256 * 1024;
/// The node's log shares the disk, and its syncs would wait behind one long flush.
const UNSYNCED_BYTES_MAX: u64 = 4 * 1024 * 1024;
/// Without these first bytes a partition holds no file system, and GRUB cannot boot it.
const HEAD_BYTES: usize = 4096;
/// For the answer to reach the administrator.
const LAST_WORDS: Duration = Duration::from_secs(2);

struct Installer<'a> {
    layout: &'a Layout,
    /// The release that has been written to the spare partition, and is yet to be tried.
    staged: Mutex<Option<String>>,
    has_ordered_trial: AtomicBool,
}

pub fn serve(layout: &Layout) -> anyhow::Result<()> {
    let path = layout.path(INSTALLER_SOCKET);
    fs::remove_file(&path).ok();
    let listener = UnixListener::bind(&path);
    let listener = listener.with_context(|| format!("cannot listen at {}", path.display()))?;
    let installer =
        &Installer { layout, staged: Mutex::default(), has_ordered_trial: false.into() };
    std::thread::scope(|scope| {
        for stream in listener.incoming() {
            let stream = stream?;
            std::thread::Builder::new().spawn_scoped(scope, move || installer.attend(&stream))?;
        }
        Ok(())
    })
}

impl Installer<'_> {
    fn attend(&self, mut stream: &UnixStream) {
        stream.set_read_timeout(Some(PATIENCE)).ok();
        let mut reboots = false;
        let mut carry_out = || {
            let (mut input, mut line) = (BufReader::new(stream), String::new());
            input.by_ref().take(ERRAND_BYTES_MAX).read_line(&mut line)?;
            match serde_json::from_str(&line)? {
                Errand::Describe => {}
                Errand::Stage(root) => self.stage(root, &mut input)?,
                Errand::Try => self.order_trial().map(|()| reboots = true)?,
            }
            self.describe()
        };
        let answer = carry_out().map_err(|error| format!("{error:#}"));
        answer.as_ref().inspect_err(|why| tracing::warn!("{why}")).ok();
        writeln!(stream, "{}", serde_json::to_string(&answer).unwrap_or_default()).ok();
        if reboots {
            std::thread::sleep(LAST_WORDS);
            systemctl(&["reboot"]).unwrap_or_else(|error| tracing::error!("{error:#}"));
        }
    }

    fn describe(&self) -> anyhow::Result<Machine> {
        let (boot, record) = (self.layout.boot()?, BootRecord::load(self.layout)?);
        let is_on_trial = boot.is_trial && record.good != boot.slot;
        let is_over = !is_on_trial && !self.awaits_reboot(&record);
        Ok(Machine {
            release: self.layout.image()?.release,
            is_on_trial,
            failed_release: record.tried.filter(|_| is_over),
        })
    }

    /// An order from an earlier boot is one that GRUB could not strike out, and so did not follow.
    fn awaits_reboot(&self, record: &BootRecord) -> bool {
        record.trial.is_some() && self.has_ordered_trial.load(Ordering::SeqCst)
    }

    fn take_turn(&self) -> anyhow::Result<MutexGuard<'_, Option<String>>> {
        let turn = self.staged.try_lock().ok().context("another update is being written")?;
        ensure!(
            !self.describe()?.is_on_trial && !self.awaits_reboot(&BootRecord::load(self.layout)?),
            "the last update is still on trial"
        );
        Ok(turn)
    }

    fn stage(&self, root: Digest, update: &mut impl BufRead) -> anyhow::Result<()> {
        let (layout, mut staged) = (self.layout, self.take_turn()?);
        let manifest = Manifest::read(update, &layout.read(UPDATE_KEY)?)?;
        ensure!(manifest.root_sha256 == root, "that is not the update that was ordered");
        let (mode, running) = (layout.image()?.mode, layout.boot()?.slot);
        ensure!(
            manifest.mode == mode,
            "the update is for {} mode, and this machine runs in {mode}",
            manifest.mode
        );

        *staged = None;
        BootRecord::settled_on(running).save(layout)?;
        write_root(&layout.partition(running.other()), &manifest, update)?;
        tracing::info!("release {} is in the spare partition", manifest.release);
        *staged = Some(manifest.release);
        Ok(())
    }

    fn order_trial(&self) -> anyhow::Result<()> {
        let mut staged = self.take_turn()?;
        ensure!(staged.is_some(), "no update has been written");
        let good = self.layout.boot()?.slot;
        self.has_ordered_trial.store(true, Ordering::SeqCst);
        BootRecord { good, trial: Some(good.other()), tried: staged.take() }.save(self.layout)
    }
}

fn write_root(path: &Path, manifest: &Manifest, update: &mut impl Read) -> anyhow::Result<()> {
    const UNWRITTEN: &str = "cannot write the spare partition";
    const CUT_SHORT: &str = "the update is cut short";
    let mut partition = OpenOptions::new().write(true).open(path).context(UNWRITTEN)?;
    let room = partition.seek(SeekFrom::End(0))?;
    ensure!(
        (HEAD_BYTES as u64..=room).contains(&manifest.root_bytes),
        "the update does not fit a root partition of {} MiB",
        room >> 20
    );
    let set_head =
        |head: &[u8]| partition.write_all_at(head, 0).and_then(|()| partition.sync_all());

    let (mut head, mut piece, mut digest) = ([0; HEAD_BYTES], vec![0; PIECE_BYTES], Sha256::new());
    set_head(&head).context(UNWRITTEN)?;
    update.read_exact(&mut head).ok().context(CUT_SHORT)?;
    digest.update(&head);
    for offset in (HEAD_BYTES as u64..manifest.root_bytes).step_by(PIECE_BYTES) {
        let piece = &mut piece[..(manifest.root_bytes - offset).min(PIECE_BYTES as u64) as usize];
        update.read_exact(piece).ok().context(CUT_SHORT)?;
        digest.update(piece);
        partition.write_all_at(piece, offset).context(UNWRITTEN)?;
        if offset % UNSYNCED_BYTES_MAX == HEAD_BYTES as u64 {
            partition.sync_data().context(UNWRITTEN)?;
        }
    }
    ensure!(Digest(digest.finish()) == manifest.root_sha256, "the update is damaged");
    partition.sync_all().and_then(|()| set_head(&head)).context(UNWRITTEN)
}
