//! The commands that describe a site and list a folder.

use futures_util::{StreamExt, TryStreamExt};
use troika_api::{FolderEntry, SiteCommandResult};
use troika_operations::Response;
use troika_operations::site::{ReleaseStep, Resource, SiteOperation, SiteTarget};

use super::{CommandSender, hosts};
use crate::http::{Problem, Result};
use crate::site::listing;

const ENTRIES_MAX: usize = 5000;

pub async fn describe(sender: &CommandSender<'_>, root: SiteTarget) -> Result<SiteCommandResult> {
    let answer = sender.order(SiteOperation::Release(root, ReleaseStep::Describe)).await?;
    let Response::Site(site) = answer else { return Err(Problem::UNEXPECTED) };
    Ok(SiteCommandResult::Described { site, hosts: hosts::list(&sender.caller.node).await? })
}

pub async fn list(sender: &CommandSender<'_>, folder: SiteTarget) -> Result<SiteCommandResult> {
    let all = listing::entries(sender.caller.clone(), folder);
    let mut entries: Vec<_> = all.take(ENTRIES_MAX + 1).map_ok(entry).try_collect().await?;
    let has_more = entries.len() > ENTRIES_MAX;
    entries.truncate(ENTRIES_MAX);
    Ok(SiteCommandResult::Listing { entries, has_more })
}

fn entry((name, resource): (String, Resource)) -> FolderEntry {
    let page = resource.page();
    FolderEntry {
        name,
        modified: resource.modified,
        bytes: page.map(|page| page.length),
        content_type: page.map(|page| page.content_type.clone()),
    }
}
