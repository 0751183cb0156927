//! Reads a site from a folder on the operator's machine.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use troika_agent::client::RequestBody;
use troika_operations::blobs::CHUNK_BYTES;
use troika_operations::site::{PAGE_BYTES_MAX, RuleTarget, Rules, to_nfc};
use troika_wire::{Digest, StreamDigest};
use walkdir::{DirEntry, WalkDir};

use super::rules_file::RulesFile;

const RULES_FILE: &str = "troika.toml";

pub struct SiteFolder {
    pub pages: Vec<LocalPage>,
    /// Folders without pages that a rule refers to, and their parents. Each ends in a slash.
    pub empty_folders: Vec<String>,
    pub rules: Option<RulesFile>,
    pub hidden: usize,
}

pub struct LocalPage {
    pub path: String,
    pub file: PathBuf,
    pub length: u64,
    pub digest: Digest,
}

/// Links are followed. Names that begin with a dot, such as `.git` and `.env`, are left out.
pub fn scan(root: &Path) -> Result<SiteFolder> {
    ensure!(root.is_dir(), "{} is not a folder", root.display());
    let (mut pages, mut folders, mut hidden) = (Vec::new(), Vec::new(), 0);
    let (mut rules, mut taken) = (None, BTreeMap::new());
    let is_shown = |entry: &DirEntry| {
        let name = entry.file_name().as_encoded_bytes();
        let is_hidden = entry.depth() > 0
            && name.starts_with(b".")
            && name != b".well-known"
            && !looks_like_rules(entry);
        hidden += usize::from(is_hidden);
        !is_hidden
    };
    let is_editor_link = |path: &Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".#"))
    };
    let walk = WalkDir::new(root).follow_links(true).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(is_shown) {
        let entry = match entry {
            // Editors mark an open file with a hidden dangling link.
            Err(error) if error.path().is_some_and(is_editor_link) => continue,
            entry => entry?,
        };
        let refused = || format!("cannot deploy {:?}", entry.path());
        let path = site_path(entry.path().strip_prefix(root)?).with_context(refused)?;
        if let Some(other) = taken.insert(path.clone(), entry.path().to_owned()) {
            bail!("{other:?} and {:?} are one name, in two Unicode forms", entry.path());
        }
        if entry.file_type().is_dir() {
            folders.push(format!("{}/", path.trim_end_matches('/')));
        } else if looks_like_rules(&entry) {
            ensure!(
                path[1..].eq_ignore_ascii_case(RULES_FILE) && rules.is_none(),
                "{:?} would have no effect: the rules must be in one file named {RULES_FILE}, at the top of the deployed folder",
                entry.path()
            );
            rules = Some(RulesFile::read(entry.path())?);
        } else {
            pages.push(read_page(&entry, path).with_context(refused)?);
        }
    }
    ensure!(
        !pages.is_empty(),
        "{} has no pages, and deploying it would empty the site",
        root.display()
    );
    let empty_folders = match &rules {
        Some(file) => {
            match_rules(&file.rules, &pages, &folders).map_err(|why| file.add_location(why))?
        }
        None => Vec::new(),
    };
    Ok(SiteFolder { pages, empty_folders, rules, hidden })
}

/// Fails if a link gives a private page a public name.
pub fn check_links(root: &Path, pages: &[LocalPage], rules: &Rules) -> Result<()> {
    let (private, public): (Vec<_>, Vec<_>) =
        pages.iter().partition(|page| rules.is_private(&page.path));
    if private.is_empty() {
        return Ok(());
    }
    let with_real_path = |page: &&LocalPage| Ok((page.file.canonicalize()?, page.path.clone()));
    let private: BTreeMap<_, _> = private.iter().map(with_real_path).collect::<io::Result<_>>()?;
    let root = root.canonicalize()?;
    // If the real file is itself a public page, the private name is the link, which exposes
    // nothing.
    let names: BTreeSet<_> = public.iter().map(|page| &page.path).collect();
    let is_public = |real: &Path| {
        real.strip_prefix(&root)
            .is_ok_and(|name| site_path(name).is_ok_and(|path| names.contains(&path)))
    };
    for page in public {
        let real = page.file.canonicalize()?;
        if let Some(private_path) = private.get(&real).filter(|_| !is_public(&real)) {
            bail!(
                "a link would make the private {private_path} public as {}. Put that under `private` too, or replace the link with a copy",
                page.path
            );
        }
    }
    Ok(())
}

/// Also matches a hidden file, and the `.txt` extension that Notepad adds.
fn looks_like_rules(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
    !entry.file_type().is_dir()
        && name.trim_start_matches('.').trim_end_matches(".txt") == RULES_FILE
}

/// Fails for a rule that matches nothing. Returns the folders that must be made for the rules to match.
fn match_rules(rules: &Rules, pages: &[LocalPage], folders: &[String]) -> Result<Vec<String>> {
    let mut needed = Vec::new();
    for target in rules.targets() {
        if !pages.iter().any(|page| target.matches(&page.path)) {
            let is_for_folders = !matches!(target, RuleTarget::Pattern(text) if text.contains('*'));
            let folder = folders.iter().find(|folder| is_for_folders && target.matches(folder));
            needed.push(folder.ok_or_else(|| anyhow!(Rules::explain_unmatched(target.text())))?);
        }
    }
    let is_missing = |folder: &&String| {
        needed.iter().any(|one| one.starts_with(*folder))
            && !pages.iter().any(|page| page.path.starts_with(*folder))
    };
    Ok(folders.iter().filter(is_missing).cloned().collect())
}

fn site_path(name: &Path) -> Result<String> {
    let path = format!("/{}", to_nfc(name.to_str().context("its name is not UTF-8")?));
    ensure!(!path.bytes().any(|byte| byte.is_ascii_control()), "its name has a control character");
    ensure!(!name.starts_with("_troika"), "/_troika is reserved");
    Ok(path)
}

fn read_page(entry: &DirEntry, path: String) -> Result<LocalPage> {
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

/// Streams a file, and calls `on_read` with the length of each chunk.
pub fn file_body(mut file: File, on_read: impl Fn(u64) + Send + 'static) -> RequestBody {
    let chunks = std::iter::from_fn(move || {
        let chunk = next_chunk(&mut file).inspect(|chunk| on_read(chunk.len() as u64));
        chunk.map(|chunk| (!chunk.is_empty()).then(|| Frame::data(chunk.into()))).transpose()
    });
    StreamBody::new(stream::iter(chunks)).boxed_unsync()
}

/// Returns an empty chunk at the end of the file.
fn next_chunk(file: &mut File) -> io::Result<Vec<u8>> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    file.take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
    Ok(chunk)
}
