//! Writes an import's steps to the cluster.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::Method;
use troika_etcd_proto::{HashRequest, HashResponse, StatusResponse};
use troika_operations::blobs::CHUNK_BYTES;
use troika_operations::kv::{
    HistoryPosition, IMPORT_ITEMS_MAX, ImportProgress, ImportStep, KEY_BYTES_MAX, KeyValue,
    REQUEST_BYTES_MAX, Revision,
};
use troika_wire::codec::{decode, encode};

use crate::commands::EndpointClient;

/// A longer step would be ordered in several chunks.
const STEP_BYTES: usize = CHUNK_BYTES - 4096;
/// The cluster hashes all keys within one call.
const HASH_TIMEOUT: Duration = Duration::from_secs(3600);
const INTERFERENCE: &str = "another command is importing too, or has aborted this import";

pub struct Target {
    client: EndpointClient,
    pub progress: Option<ImportProgress>,
}

impl Target {
    pub async fn open(client: EndpointClient) -> Result<Self> {
        let mut target = Self { client, progress: None };
        target.send(&ImportStep::Inspect).await.map(|()| target)
    }

    pub async fn send(&mut self, step: &ImportStep) -> Result<()> {
        let answer =
            self.client.request(Method::POST, "/_troika/etcd-import", encode(step)).await?;
        self.progress = decode(&answer).ok().context("the node sent an unexpected response")?;
        Ok(())
    }

    pub fn progress(&self) -> Result<&ImportProgress> {
        self.progress.as_ref().context(INTERFERENCE)
    }

    /// The position of the next change. All keys must have been copied.
    pub fn next(&self) -> Result<HistoryPosition> {
        self.progress()?.next.context(INTERFERENCE)
    }

    pub async fn copy(&mut self, mut items: Vec<KeyValue>, is_last: bool) -> Result<()> {
        loop {
            let (first, after) = (take_step(&mut items)?, self.progress()?.last_key.clone());
            let last_key = first.last().map_or(&after, |item| &item.key).clone();
            self.send(&ImportStep::Copy {
                after,
                items: first,
                is_last: is_last && items.is_empty(),
            })
            .await?;
            ensure!(self.progress()?.last_key == last_key, INTERFERENCE);
            if items.is_empty() {
                return Ok(());
            }
        }
    }

    /// `from` is the position of the first change. Returns that of the one after the last.
    pub async fn apply(
        &mut self,
        mut from: HistoryPosition,
        mut changes: Vec<KeyValue>,
        is_whole: bool,
    ) -> Result<HistoryPosition> {
        while !changes.is_empty() {
            let first = take_step(&mut changes)?;
            let is_whole = is_whole && changes.is_empty();
            let after = first
                .iter()
                .fold(from, |at, it| at.max(HistoryPosition::start_of(it.modified)).next_change());
            self.send(&ImportStep::Apply { from, changes: first, is_whole }).await?;
            from = if is_whole { HistoryPosition::end_of(after.revision) } else { after };
            ensure!(self.next()? == from, INTERFERENCE);
        }
        Ok(from)
    }

    /// A repeated step and an aborted import get the same answer, so the revision is checked too.
    pub async fn finish(&mut self, revision: Revision) -> Result<()> {
        self.send(&ImportStep::Finish(revision)).await?;
        let status =
            self.client.request(Method::POST, "/v3/maintenance/status", Vec::new()).await?;
        let reached =
            serde_json::from_slice::<StatusResponse>(&status)?.header.unwrap_or_default().revision;
        ensure!(self.progress.is_none() && reached >= revision.cast_signed(), INTERFERENCE);
        Ok(())
    }

    pub async fn hash(&mut self, revision: Revision) -> Result<u32> {
        let request = serde_json::to_vec(&HashRequest { revision: revision.cast_signed() })?;
        let answer = self
            .client
            .request_within(HASH_TIMEOUT, Method::POST, "/v3/maintenance/hashkv", request)
            .await?;
        Ok(serde_json::from_slice::<HashResponse>(&answer)?.hash)
    }
}

/// Removes as many of the first items as fit in one step.
fn take_step(items: &mut Vec<KeyValue>) -> Result<Vec<KeyValue>> {
    let (mut count, mut bytes) = (0, 0);
    for item in items.iter().take(IMPORT_ITEMS_MAX) {
        bytes += item.size_bytes();
        if count > 0 && bytes > STEP_BYTES {
            break;
        }
        ensure!(
            item.key.len() <= KEY_BYTES_MAX
                && item.key.len() + item.value.len() <= REQUEST_BYTES_MAX,
            "the key that begins with \"{}\" is too long. A key can have 64 KiB, and 1.5 MiB with its value",
            item.key[..item.key.len().min(200)].escape_ascii()
        );
        count += 1;
    }
    Ok(items.drain(..count).collect())
}
