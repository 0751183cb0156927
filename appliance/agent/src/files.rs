//! Reading and writing the small files of a node or a cluster.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

pub fn read_if_present(path: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// A crash leaves the old contents or the new.
pub fn write_atomically(path: &Path, bytes: &[u8], mode: u32) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let draft = path.with_added_extension("new");
        fs::remove_file(&draft).ok();
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Holds `dir` until the file is closed or the process ends.
pub fn lock(dir: &Path, holder: &str) -> anyhow::Result<File> {
    let path = dir.join("lock");
    let file = OpenOptions::new().append(true).create(true).open(&path);
    let file = file.with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("{} is in use by another {holder}", dir.display()),
        locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
    }
    Ok(file)
}

/// Reads a TOML file whose `format` is at most `format`, in any encoding that editors save it in.
pub fn read_settings<T: DeserializeOwned>(path: &Path, format: u32) -> anyhow::Result<Option<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let parse = |bytes: Vec<u8>| {
        let text = decode_text(&bytes);
        let Versioned { format: found } = toml::from_str(&text)?;
        anyhow::ensure!(found <= format, "it has format {found}, which is newer than this program");
        Ok(toml::from_str(&text)?)
    };
    let parsed = read_if_present(path)?.map(parse).transpose();
    parsed.with_context(|| format!("cannot use {}", path.display()))
}

/// UTF-8, unless a byte order mark says otherwise, and with any kind of line end.
pub fn decode_text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// The same where every character matters: what is not Unicode is taken as Windows-1252.
pub fn decode_source(bytes: &[u8]) -> String {
    match encoding_rs::UTF_8.decode(bytes) {
        (_, _, true) => decode_text(encoding_rs::WINDOWS_1252.decode(bytes).0.as_bytes()),
        _ => decode_text(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> anyhow::Result<Option<toml::Table>> {
        let dir = tempfile::tempdir().unwrap();
        write_atomically(&dir.path().join("a.toml"), bytes, PRIVATE).unwrap();
        read_settings(&dir.path().join("a.toml"), 1)
    }

    #[test]
    fn settings_read_alike_however_they_were_saved() {
        let clean = "# café\nformat = 1\nname = \"x\"\n";
        let marked = format!("\u{feff}{clean}");
        let saved: [Vec<u8>; 6] = [
            clean.replace('\n', "\r\n").into(),
            clean.replace('\n', "\r").into(),
            clean.chars().map(|c| c as u8).collect(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.into(),
        ];
        for bytes in saved {
            assert_eq!(read(&bytes).unwrap(), read(clean.as_bytes()).unwrap());
        }
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        assert!(
            format!("{:#}", read(b"format = 2").unwrap_err()).contains("a.toml: it has format 2")
        );
    }
}
