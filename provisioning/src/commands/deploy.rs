//! `troika site deploy`: builds a draft release from unchanged and uploaded pages, and publishes
//! it.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytesize::ByteSize;
use futures_util::future::try_join_all;
use hyper::Method;
use hyper::header::CONTENT_LENGTH;
use hyper::http::request::Builder;
use indicatif::{ProgressBar, ProgressStyle};
use troika_api::site::{NewDraft, PageDigest};
use troika_operations::site::{KEPT_PAGES_MAX, Rules, is_within};

use super::EndpointClient;
use super::endpoint_client::{RESPONSE_TIMEOUT, escape};
use super::folder::{self, LocalPage, SiteFolder};
use super::site::MakePublicArgs;
use crate::print_line;

const CONNECTIONS: usize = 8;
const KEPT_PATH_BYTES_MAX: usize = 64 * 1024;
/// An upload that is slower than this is retried on another node.
const SLOW_BYTES_PER_SECOND: u64 = 8 * 1024;

pub async fn run(
    client: &mut EndpointClient,
    root: &Path,
    current_rules: &Rules,
    make_public: &MakePublicArgs,
) -> Result<()> {
    let SiteFolder { pages, empty_folders, rules, hidden } = folder::scan(root)?;
    // The cluster checks this too, but only after everything is uploaded.
    if let Some(file) = &rules {
        let mut uncovered = current_rules.made_public_by(&file.rules, &make_public.folders());
        uncovered.retain(|folder| pages.iter().any(|page| is_within(&page.path, folder)));
        if !uncovered.is_empty() {
            return Err(file.add_location(anyhow!(Rules::explain_made_public(&uncovered))));
        }
    }
    let mut inherited = current_rules.clone();
    inherited.make_public(&make_public.folders());
    folder::check_links(root, &pages, rules.as_ref().map_or(&inherited, |file| &file.rules))?;
    let NewDraft { draft } = client.call(Method::POST, "site/drafts", &()).await?;
    let mut client = client.new_connection();
    client.draft = Some(draft);
    let fill = async {
        if let Some(file) = &rules {
            let set = client.call::<()>(Method::PUT, "site/rules", &file.rules).await;
            set.map_err(|why| file.add_location(why))?;
        }
        let changed = keep_unchanged(&mut client, &pages).await?;
        let bytes = upload(&client, &changed).await?;
        for folder in &empty_folders {
            client.request(Method::from_bytes(b"MKCOL")?, &escape(folder), Vec::new()).await?;
        }
        anyhow::Ok((changed.len(), bytes))
    };
    let (uploaded, bytes) = fill.await.context("the site is as it was")?;
    client.call::<()>(Method::POST, &make_public.route("site/publish", None), &()).await?;

    let (unchanged, bytes) = (pages.len() - uploaded, ByteSize(bytes));
    let hidden = if hidden > 0 { format!(", {hidden} hidden left out") } else { String::new() };
    print_line(format_args!(
        "Release {draft} is live: {uploaded} uploaded ({bytes}), {unchanged} unchanged{hidden}."
    ))
}

/// Adds the unchanged pages to the draft, and returns those that must be uploaded.
async fn keep_unchanged<'a>(
    client: &mut EndpointClient,
    pages: &'a [LocalPage],
) -> Result<Vec<&'a LocalPage>> {
    let longest = pages.iter().map(|page| page.path.len()).max().unwrap_or(1);
    let mut missing = HashSet::new();
    for group in pages.chunks((KEPT_PATH_BYTES_MAX / longest).clamp(1, KEPT_PAGES_MAX)) {
        let digest = |page: &LocalPage| PageDigest { path: page.path.clone(), sha256: page.digest };
        let digests: Vec<_> = group.iter().map(digest).collect();
        missing.extend(client.call::<Vec<String>>(Method::POST, "site/keep", &digests).await?);
    }
    Ok(pages.iter().filter(|page| missing.contains(&page.path)).collect())
}

async fn upload(client: &EndpointClient, pages: &[&LocalPage]) -> Result<u64> {
    let bytes = pages.iter().map(|page| page.length).sum();
    let style = ProgressStyle::with_template(
        "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
    )?;
    let (bar, queue) = (ProgressBar::new(bytes).with_style(style), RefCell::new(pages.iter()));
    let next = || queue.borrow_mut().next();
    let work = async |mut client: EndpointClient| {
        while let Some(page) = next() {
            upload_page(&mut client, page, &bar)
                .await
                .with_context(|| format!("cannot upload {:?}", page.file))?;
        }
        anyhow::Ok(())
    };
    let outcome = try_join_all((0..CONNECTIONS).map(|_| work(client.new_connection()))).await;
    bar.finish_and_clear();
    outcome.map(|_| bytes)
}

async fn upload_page(
    client: &mut EndpointClient,
    page: &LocalPage,
    bar: &ProgressBar,
) -> Result<()> {
    let sent = Arc::new(AtomicU64::new(0));
    let request = |builder: Builder| {
        bar.dec(sent.swap(0, Ordering::Relaxed));
        let (file, bar, sent) = (File::open(&page.file)?, bar.clone(), sent.clone());
        anyhow::ensure!(
            file.metadata()?.len() == page.length,
            "the file changed during the deployment"
        );
        let body = folder::file_body(file, move |length| {
            bar.inc(length);
            sent.fetch_add(length, Ordering::Relaxed);
        });
        let builder =
            builder.method(Method::PUT).uri(escape(&page.path)).header(CONTENT_LENGTH, page.length);
        Ok(builder.body(body)?)
    };
    let time_limit = RESPONSE_TIMEOUT + Duration::from_secs(page.length / SLOW_BYTES_PER_SECOND);
    client.send(time_limit, request).await.map(drop)
}
