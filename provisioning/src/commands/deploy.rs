//! `troika site deploy`: fills a draft with what is unchanged and what is new, and publishes it.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytesize::ByteSize;
use futures_util::future::try_join_all;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::Method;
use hyper::body::Frame;
use hyper::header::CONTENT_LENGTH;
use hyper::http::request::Builder;
use indicatif::{ProgressBar, ProgressStyle};
use troika_api::site::{NewDraft, PageDigest};
use troika_operations::site::{KEPT_PAGES_MAX, Rules, is_within};

use super::folder::{self, Folder, LocalPage};
use super::session::{ANSWER_TIMEOUT, escape};
use super::site::Opening;
use super::{Session, say};

const CONNECTIONS: usize = 8;
const KEPT_PATH_BYTES_MAX: usize = 64 * 1024;
/// An upload that is slower than this is tried at another node.
const SLOW_BYTES_PER_SECOND: u64 = 8 * 1024;

pub async fn run(
    session: &mut Session,
    root: &Path,
    in_force: &Rules,
    opening: &Opening,
) -> anyhow::Result<()> {
    let Folder { pages, empty_folders, rules, hidden } = folder::scan(root)?;
    // The cluster checks this too, but only once all is uploaded.
    if let Some(file) = &rules {
        let mut uncovered = in_force.uncovered_by(&file.rules, &opening.folders());
        uncovered.retain(|folder| pages.iter().any(|page| is_within(&page.path, folder)));
        if !uncovered.is_empty() {
            return Err(file.locate(anyhow!(Rules::explain_uncovered(&uncovered))));
        }
    }
    let mut inherited = in_force.clone();
    inherited.make_public(&opening.folders());
    folder::check_links(root, &pages, rules.as_ref().map_or(&inherited, |file| &file.rules))?;
    let NewDraft { draft } = session.call(Method::POST, "site/drafts", &()).await?;
    let mut session = session.another();
    session.draft = Some(draft);
    let fill = async {
        if let Some(file) = &rules {
            let set = session.call::<()>(Method::PUT, "site/rules", &file.rules).await;
            set.map_err(|why| file.locate(why))?;
        }
        let changed = keep_unchanged(&mut session, &pages).await?;
        let bytes = upload(&session, &changed).await?;
        for folder in &empty_folders {
            session.request(Method::from_bytes(b"MKCOL")?, &escape(folder), Vec::new()).await?;
        }
        anyhow::Ok((changed.len(), bytes))
    };
    let (uploaded, bytes) = fill.await.context("the site is as it was")?;
    session.call::<()>(Method::POST, &opening.route("site/publish", None), &()).await?;

    let (unchanged, bytes) = (pages.len() - uploaded, ByteSize(bytes));
    let hidden = if hidden > 0 { format!(", {hidden} hidden left out") } else { String::new() };
    say(format_args!(
        "Release {draft} is live: {uploaded} uploaded ({bytes}), {unchanged} unchanged{hidden}."
    ))
}

/// Returns the others.
async fn keep_unchanged<'a>(
    session: &mut Session,
    pages: &'a [LocalPage],
) -> anyhow::Result<Vec<&'a LocalPage>> {
    let longest = pages.iter().map(|page| page.path.len()).max().unwrap_or(1);
    let mut missing = HashSet::new();
    for group in pages.chunks((KEPT_PATH_BYTES_MAX / longest).clamp(1, KEPT_PAGES_MAX)) {
        let digests: Vec<_> = group
            .iter()
            .map(|page| PageDigest { path: page.path.clone(), sha256: page.digest })
            .collect();
        missing.extend(session.call::<Vec<String>>(Method::POST, "site/keep", &digests).await?);
    }
    Ok(pages.iter().filter(|page| missing.contains(&page.path)).collect())
}

async fn upload(session: &Session, pages: &[&LocalPage]) -> anyhow::Result<u64> {
    let bytes = pages.iter().map(|page| page.length).sum();
    let style = ProgressStyle::with_template(
        "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
    )?;
    let (bar, queue) = (ProgressBar::new(bytes).with_style(style), RefCell::new(pages.iter()));
    let next = || queue.borrow_mut().next();
    let work = async |mut session: Session| {
        while let Some(page) = next() {
            upload_page(&mut session, page, &bar)
                .await
                .with_context(|| format!("cannot upload {:?}", page.file))?;
        }
        anyhow::Ok(())
    };
    let outcome = try_join_all((0..CONNECTIONS).map(|_| work(session.another()))).await;
    bar.finish_and_clear();
    outcome.map(|_| bytes)
}

async fn upload_page(
    session: &mut Session,
    page: &LocalPage,
    bar: &ProgressBar,
) -> anyhow::Result<()> {
    let sent = Arc::new(AtomicU64::new(0));
    let request = |builder: Builder| {
        bar.dec(sent.swap(0, Ordering::Relaxed));
        let (mut file, bar, sent) = (File::open(&page.file)?, bar.clone(), sent.clone());
        anyhow::ensure!(file.metadata()?.len() == page.length, "it has changed meanwhile");
        let chunks = std::iter::from_fn(move || {
            let chunk = folder::next_chunk(&mut file);
            let length = chunk.as_ref().map_or(0, Vec::len) as u64;
            bar.inc(length);
            sent.fetch_add(length, Ordering::Relaxed);
            chunk.map(|chunk| (length > 0).then(|| Frame::data(chunk.into()))).transpose()
        });
        let builder =
            builder.method(Method::PUT).uri(escape(&page.path)).header(CONTENT_LENGTH, page.length);
        Ok(builder.body(StreamBody::new(stream::iter(chunks)).boxed_unsync())?)
    };
    let patience = ANSWER_TIMEOUT + Duration::from_secs(page.length / SLOW_BYTES_PER_SECOND);
    session.send(patience, request).await.map(drop)
}
