//! A site as a folder on the operator's machine.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use troika_agent::files;
use troika_wire::site::{CHUNK_BYTES, PAGE_BYTES_MAX, Rules};
use troika_wire::{Digest, StreamDigest};
use walkdir::{DirEntry, WalkDir};

const RULES_FILE: &str = "troika.toml";

pub struct Folder {
    pub pages: Vec<LocalPage>,
    pub rules: Option<Rules>,
    pub hidden: usize,
}

pub struct LocalPage {
    pub path: String,
    pub file: PathBuf,
    pub length: u64,
    pub digest: Digest,
}

/// Links are followed. Names that begin with a dot, such as `.git` and `.env`, are left out.
pub fn scan(root: &Path) -> anyhow::Result<Folder> {
    ensure!(root.is_dir(), "{} is not a folder", root.display());
    let (mut pages, mut hidden) = (Vec::new(), 0);
    let is_shown = |entry: &DirEntry| {
        let name = entry.file_name().as_encoded_bytes();
        let is_hidden = entry.depth() > 0 && name.starts_with(b".") && name != b".well-known";
        hidden += usize::from(is_hidden);
        !is_hidden
    };
    for entry in
        WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown)
    {
        let entry = match entry {
            // Editors mark an open file with a hidden link to nowhere.
            Err(error)
                if error
                    .path()
                    .and_then(Path::file_name)
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(b".#")) =>
            {
                continue;
            }
            entry => entry?,
        };
        let name = entry.path().strip_prefix(root)?;
        if !entry.file_type().is_dir() && name != RULES_FILE {
            pages.push(
                read_page(&entry, name)
                    .with_context(|| format!("cannot deploy {:?}", entry.path()))?,
            );
        }
    }
    ensure!(
        !pages.is_empty(),
        "{} has no pages, and deploying it would empty the site",
        root.display()
    );
    Ok(Folder { pages, rules: read_rules(&root.join(RULES_FILE))?, hidden })
}

pub fn read_rules(path: &Path) -> anyhow::Result<Option<Rules>> {
    let rules =
        files::read_if_present(path)?.map(|bytes| toml::from_str(&files::decode_text(&bytes)));
    rules.transpose().with_context(|| format!("cannot use {}", path.display()))
}

fn read_page(entry: &DirEntry, name: &Path) -> anyhow::Result<LocalPage> {
    let path = format!("/{}", name.to_str().context("its name is not UTF-8")?);
    ensure!(
        !path.contains(|character: char| character.is_ascii_control()),
        "its name has a control character"
    );
    ensure!(!name.starts_with("_troika"), "/_troika is reserved");
    ensure!(entry.file_type().is_file(), "it is not a regular file");
    ensure!(entry.metadata()?.len() <= PAGE_BYTES_MAX, "a page can have at most 1 GiB");

    let (mut file, mut digest, mut length) =
        (File::open(entry.path())?, StreamDigest::default(), 0);
    while let chunk = next_chunk(&mut file)?
        && !chunk.is_empty()
    {
        digest.add(&chunk);
        length += chunk.len() as u64;
    }
    Ok(LocalPage { path, file: entry.path().to_owned(), length, digest: digest.finish() })
}

/// Empty at the end.
pub fn next_chunk(file: &mut File) -> std::io::Result<Vec<u8>> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    file.take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
    Ok(chunk)
}
