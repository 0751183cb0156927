//! The write-ahead log: numbered segment files. The last is appended to, and the oldest are
//! deleted.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use troika_store::StoreError;
use troika_wire::codec::decode;
use troika_wire::epoch::Position;
use troika_wire::log::{Append, LogRecord};
use troika_wire::{Epoch, MacKey};

use crate::segment::{self, SegmentCipher};
use crate::{DiskOpenError, SyncFolders, unavailable};

/// A smaller segment is not worth the three fsyncs that starting another takes.
const ROTATE_BYTES: usize = 256 * 1024;
/// An fsync is a third faster if the write changed neither the file's size nor its blocks. So a
/// short record that extends the file preallocates this many zeros for later records.
const ZEROED_BYTES: usize = 128 * 1024;
/// The zeros double a record's bytes, which is little only while it fills less than a page.
const PAGE_BYTES: usize = 4096;

/// Must not be used again after an error.
pub struct WriteAheadLog {
    dir: PathBuf,
    key: MacKey,
    sync_folders: SyncFolders,
    epoch_min: Epoch,
    /// The highest position in each closed file.
    closed: BTreeMap<u64, Position>,
    open: Segment,
}

struct Segment {
    number: u64,
    file: File,
    cipher: SegmentCipher,
    bytes: usize,
    /// The preallocated zeros after the last record.
    zeroed_bytes: usize,
    highest: Position,
}

impl WriteAheadLog {
    /// Readable data may not be durable: the last process may have ended before an fsync, or on a
    /// failed one. Only the last append can be affected, so it is copied to a new segment.
    pub(crate) fn open(
        dir: &Path,
        key: MacKey,
        sync_folders: SyncFolders,
    ) -> Result<(Self, Append), DiskOpenError> {
        let (closed, appends) = read(dir, &key)?;
        let last = appends.iter().rfind(|append| !append.records.is_empty()).cloned();
        let all = Append::merge(appends);

        let next = closed.keys().last().map_or(1, |last| last.saturating_add(1));
        let begin = || {
            let mut open = Segment::create(dir, &key, next, all.epoch_min, sync_folders)?;
            last.iter().try_for_each(|last| open.append(last)).map(|()| open)
        };
        let open = begin()
            .inspect_err(|_| _ = fs::remove_file(path(dir, next)))
            .map_err(unavailable("write the log"))?;
        let mut log =
            Self { dir: dir.to_owned(), key, sync_folders, epoch_min: all.epoch_min, closed, open };
        log.delete_through(Position::default())?;
        Ok((log, all))
    }

    pub fn append(&mut self, append: &Append) -> Result<(), StoreError> {
        self.epoch_min = append.epoch_min;
        self.open.append(append).map_err(unavailable("write the log"))
    }

    pub fn trim(&mut self, saved: Position) -> Result<(), StoreError> {
        if self.open.bytes > ROTATE_BYTES {
            let Self { dir, key, open, epoch_min, sync_folders, .. } = self;
            let next = Segment::create(dir, key, open.number + 1, *epoch_min, *sync_folders);
            let full = std::mem::replace(open, next.map_err(unavailable("write the log"))?);
            self.closed.insert(full.number, full.highest);
        }
        self.delete_through(saved)
    }

    fn delete_through(&mut self, saved: Position) -> Result<(), StoreError> {
        let mut obsolete = self.closed.extract_if(.., |_, highest| *highest <= saved);
        obsolete
            .try_for_each(|(number, _)| fs::remove_file(path(&self.dir, number)))
            .map_err(unavailable("trim the log"))
    }
}

impl Segment {
    /// A segment begins with `epoch_min`, which must survive the deletion of earlier segments.
    fn create(
        dir: &Path,
        key: &MacKey,
        number: u64,
        epoch_min: Epoch,
        sync_folders: SyncFolders,
    ) -> io::Result<Self> {
        let (cipher, header) = SegmentCipher::create(key, number)?;
        let mut file = File::create_new(path(dir, number))?;
        file.write_all(&header)?;
        file.sync_all()?;
        sync_folders()?;
        let mut segment =
            Self { number, file, cipher, bytes: 0, zeroed_bytes: 0, highest: Position::default() };
        segment.append(&Append { epoch_min, records: Vec::new() })?;
        Ok(segment)
    }

    fn append(&mut self, append: &Append) -> io::Result<()> {
        let encrypted = self.cipher.encrypt(append)?;
        self.file.write_all(&encrypted)?;
        self.bytes += encrypted.len();
        self.zeroed_bytes = match self.zeroed_bytes.checked_sub(encrypted.len()) {
            Some(left) => left,
            None if encrypted.len() > PAGE_BYTES => 0,
            None => {
                // Linux caches one long write as one unit, which each later record would dirty whole.
                for _ in 0..ZEROED_BYTES / PAGE_BYTES {
                    self.file.write_all(&[0; PAGE_BYTES])?;
                }
                self.file.seek_relative(-(ZEROED_BYTES as i64))?;
                ZEROED_BYTES
            }
        };
        self.highest =
            append.records.iter().map(LogRecord::position).fold(self.highest, Position::max);
        self.file.sync_data()
    }
}

/// Returns the highest position in each file, and all appends.
pub fn read(
    dir: &Path,
    key: &MacKey,
) -> Result<(BTreeMap<u64, Position>, Vec<Append>), DiskOpenError> {
    let (mut closed, mut appends) = (BTreeMap::new(), Vec::<Append>::new());
    for number in segment_numbers(dir).map_err(unavailable("list the log"))? {
        let bytes = fs::read(path(dir, number)).map_err(unavailable("read the log"))?;
        let mut highest = Position::default();
        for record in segment::read(key, number, &bytes)? {
            let append: Append = decode(&record)
                .map_err(|error| StoreError::Damaged(format!("log file {number}: {error}")))?;
            highest = append.records.iter().map(LogRecord::position).fold(highest, Position::max);
            appends.push(append);
        }
        closed.insert(number, highest);
    }
    Ok((closed, appends))
}

fn path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("log-{number:010}"))
}

fn segment_numbers(dir: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        numbers.extend(name.to_str().and_then(|it| it.strip_prefix("log-")?.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}
