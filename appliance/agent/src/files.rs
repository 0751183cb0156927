//! Reading and writing the small files of a node or a cluster.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a file and parses it. Every error names the file.
pub fn parse_bytes<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    parse(&read(path)?).with_context(|| cannot_use(path))
}

pub fn parse_text<T>(path: &Path, parse: impl FnOnce(String) -> Result<T>) -> Result<T> {
    parse_bytes(path, |bytes| parse(decode_text(bytes)?))
}

/// As [`parse_text`], for a file that may be missing.
pub fn parse_optional<T>(path: &Path, parse: impl Fn(String) -> Result<T>) -> Result<Option<T>> {
    let parsed = read_if_present(path)?.map(|bytes| parse(decode_text(&bytes)?));
    parsed.transpose().with_context(|| cannot_use(path))
}

pub fn cannot_use(path: &Path) -> String {
    format!("cannot use {}", path.display())
}

pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// A crash leaves the old contents or the new.
pub fn write_atomically(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let write = || -> io::Result<()> {
        let temporary = path.with_added_extension("new");
        fs::remove_file(&temporary).ok();
        let mut file =
            OpenOptions::new().write(true).create_new(true).mode(mode).open(&temporary)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&temporary, path)?;
        File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Locks `dir` until the file is closed or the process exits.
pub fn lock(dir: &Path, holder: &str) -> Result<File> {
    let path = dir.join("lock");
    let file = OpenOptions::new().append(true).create(true).open(&path);
    let file = file.with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("{} is in use by another {holder}", dir.display()),
        locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
    }
    Ok(file)
}

pub fn check_format(found: u32, known: u32) -> Result<()> {
    ensure!(found <= known, "it has format {found}, which is newer than this program");
    Ok(())
}

/// Reads a TOML file whose `format` is at most `format`.
pub fn read_settings<T: DeserializeOwned>(path: &Path, format: u32) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    parse_optional(path, |text| {
        check_format(toml::from_str::<Versioned>(&text)?.format, format)?;
        Ok(toml::from_str(&text)?)
    })
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. Anything else is rejected, because guessing the
/// encoding could change the text.
pub fn decode_unicode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed, "it is not valid {}; save it as UTF-8", encoding.name());
    Ok(text.into_owned())
}

/// As [`decode_unicode`], with every kind of line end turned into `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    Ok(decode_unicode(bytes)?.replace("\r\n", "\n").replace('\r', "\n"))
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
    fn settings_parse_the_same_in_any_encoding_and_line_ending() {
        let clean = "# café\nformat = 1\nname = \"x\"\n";
        let marked = format!("\u{feff}{clean}");
        let saved: [Vec<u8>; 5] = [
            clean.replace('\n', "\r\n").into(),
            clean.replace('\n', "\r").into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.into(),
        ];
        for bytes in saved {
            assert_eq!(read(&bytes).unwrap(), read(clean.as_bytes()).unwrap());
        }
    }

    #[test]
    fn invalid_unicode_is_rejected_with_the_file_name() {
        let cases: [(&[u8], &str); 4] = [
            (b"format = 1\nname = 'caf\xe9'\n", "UTF-8"),
            (b"\xef\xbb\xbfformat = 1\n# \xe2\x82", "UTF-8"),
            (b"\xff\xfe#\0\0\xd8", "UTF-16LE"),
            (b"\xfe\xff\0#\0", "UTF-16BE"),
        ];
        for (bytes, encoding) in cases {
            let error = format!("{:#}", read(bytes).unwrap_err());
            assert!(error.contains(&format!("a.toml: it is not valid {encoding}")), "{error}");
        }
    }

    #[test]
    fn decoding_alone_changes_no_character() {
        let text = "a\r\nb\rc\u{fffd}\u{feff}e\u{301}\n";
        assert_eq!(decode_unicode(text.as_bytes()).unwrap(), text);
    }

    #[test]
    fn a_newer_format_is_rejected_with_the_file_name() {
        assert!(
            format!("{:#}", read(b"format = 2").unwrap_err()).contains("a.toml: it has format 2")
        );
    }
}
