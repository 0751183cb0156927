//! The commands that change nothing.

use futures_util::{StreamExt, TryStreamExt};
use troika_api::{FolderEntry, SiteCommand, SiteCommandResult};
use troika_operations::auth::AuthOperation;
use troika_operations::site::{ReleaseStep, Resource, SiteOperation, SiteTarget};
use troika_operations::{ClientOperation, Response};

use super::releases::root;
use super::{CommandSender, apps, hosts, keys};
use crate::http::path;
use crate::http::problem::{Problem, Result};
use crate::site::listing;
use crate::txn::TxnCall;

const ENTRIES_MAX: usize = 5000;

pub async fn run(sender: &CommandSender<'_>, command: SiteCommand) -> Result<SiteCommandResult> {
    let operation: ClientOperation = match command {
        SiteCommand::Describe { host } => {
            SiteOperation::Release(root(&host, None)?, ReleaseStep::Describe).into()
        }
        SiteCommand::ListTokens => AuthOperation::ListTokens.into(),
        SiteCommand::List { host, path } => {
            let folder = SiteTarget { path: path::check(&path)?, ..root(&host, None)? };
            return list(sender, folder).await;
        }
        SiteCommand::Keys(command) => return keys::run(sender, command).await,
        SiteCommand::Apps(command) => return apps::run(sender, command).await,
        SiteCommand::Transactions(_) => {
            let call =
                TxnCall { caller: &sender.caller, throttle: &sender.adapters.retry_throttle };
            return call.list().await.map(SiteCommandResult::Transactions);
        }
        _ => return Err(Problem::UNEXPECTED),
    };
    match sender.order(operation).await? {
        Response::Site(site) => Ok(SiteCommandResult::Described {
            site,
            hosts: hosts::list(&sender.caller.node).await?,
        }),
        Response::Tokens(grants) => {
            Ok(SiteCommandResult::Tokens(grants.into_iter().map(Into::into).collect()))
        }
        _ => Err(Problem::UNEXPECTED),
    }
}

async fn list(sender: &CommandSender<'_>, folder: SiteTarget) -> Result<SiteCommandResult> {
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
