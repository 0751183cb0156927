//! Maps each command to its operation, and each change to its audit log text.

use troika_api::{DraftUpload, SiteCommand, SiteCommandResult, TransactionCommand};
use troika_operations::auth::AuthOperation;
use troika_operations::settings::{SettingsChange, SettingsOperation, SiteSettings};
use troika_operations::site::{FolderId, ReleaseStep, SiteOperation, SiteTarget};
use troika_operations::txn::TxnOperation;
use troika_operations::{ClientOperation, Response};

use super::releases::{self, root};
use super::{CommandSender, apps, certificates, hosts, keys, reads, tokens};
use crate::http::{Problem, Result, path};
use crate::txn::{self, TxnCall};

pub async fn run(sender: &CommandSender<'_>, command: SiteCommand) -> Result<SiteCommandResult> {
    let run_step = async |host: &str, draft, step, what: &dyn Fn(String) -> String| {
        let root = root(host, draft)?;
        let site = match &*root.host {
            "" => "the default site".to_owned(),
            host => format!("the site {host:?}"),
        };
        outcome_of(sender.order_audited(what(site), SiteOperation::Release(root, step)).await?)
    };
    match command {
        SiteCommand::Keys(command) => keys::run(sender, command).await,
        SiteCommand::Apps(command) => apps::run(sender, command).await,
        SiteCommand::Transactions(TransactionCommand::Abort(id)) => {
            let what = format!("ordered the transaction {id} aborted");
            outcome_of(sender.order_audited(what, TxnOperation::Evict(id)).await?)
        }
        SiteCommand::CreateToken(rights) => tokens::create(sender, rights).await,
        SiteCommand::CreateCertificate(token) => certificates::create(sender, token).await,
        SiteCommand::RenewCertificate { name, source } => {
            certificates::renew(sender, name, source).await
        }
        SiteCommand::RevokeToken(name) => {
            let what = format!("ordered the token {name:?} revoked");
            let command = AuthOperation::RevokeToken(tokens::check_name(name)?);
            outcome_of(sender.order_audited(what, command).await?)
        }
        SiteCommand::ChangeSettings(change) => {
            let checked = SiteSettings::default().with(change).validate();
            checked.map_err(|error| Problem::bad_request(format!("{error}.")))?;
            let what = format!("ordered the settings {}", describe_settings(change));
            configure(sender, what, SettingsOperation::Change(change)).await
        }
        SiteCommand::AddHost { name, certificate } => {
            let (what, command) = hosts::add(&sender.caller.node, &name, certificate).await?;
            configure(sender, what, command).await
        }
        SiteCommand::RemoveHost(name) => {
            let name = root(&name, None)?.host;
            let what = format!("ordered the host {name:?} removed, with its site and apps");
            configure(sender, what, SiteOperation::RemoveHost(name)).await
        }
        SiteCommand::BeginDraft { host } => {
            run_step(&host, None, ReleaseStep::Begin, &|site| format!("ordered a draft of {site}"))
                .await
        }
        SiteCommand::Publish { host, draft, make_public } => {
            let (make_public, also) = releases::folders_to_open(&make_public)?;
            let what = |site| format!("ordered release {draft} of {site} published{also}");
            run_step(&host, Some(draft), ReleaseStep::Publish { make_public }, &what).await
        }
        SiteCommand::RollBack { host, to, make_public } => {
            let (make_public, also) = releases::folders_to_open(&make_public)?;
            let target = to.map(|release| format!(" to release {release}")).unwrap_or_default();
            let what = |site| format!("ordered {site} rolled back{target}{also}");
            run_step(&host, None, ReleaseStep::RollBack { to, make_public }, &what).await
        }
        SiteCommand::SetRules { host, rules, make_public } => {
            let (make_public, also) = releases::folders_to_open(&make_public)?;
            let step = ReleaseStep::SetRules { rules: releases::check_rules(rules)?, make_public };
            run_step(&host, None, step, &|site| format!("ordered new rules for {site}{also}")).await
        }
        SiteCommand::DeleteRelease { host, release } => {
            let what = |site| format!("ordered release {release} of {site} deleted");
            run_step(&host, None, ReleaseStep::Delete(release), &what).await
        }
        SiteCommand::Fill { host, draft, filling } => fill(sender, &host, draft, filling).await,
        SiteCommand::Describe { host } => reads::describe(sender, root(&host, None)?).await,
        SiteCommand::List { host, path } => {
            reads::list(sender, SiteTarget { path: path::check(&path)?, ..root(&host, None)? })
                .await
        }
        SiteCommand::ListTokens => tokens::list(sender).await,
        SiteCommand::Transactions(_) => {
            let call =
                TxnCall { caller: &sender.caller, throttle: &sender.adapters.retry_throttle };
            call.list().await.map(SiteCommandResult::Transactions)
        }
    }
}

/// Converts the replicas' response to the command's result.
pub fn outcome_of(answer: Response) -> Result<SiteCommandResult> {
    match answer {
        Response::Done => Ok(SiteCommandResult::Done),
        Response::Created => Ok(SiteCommandResult::Created),
        Response::Settings(settings) => Ok(SiteCommandResult::Settings(settings)),
        Response::Draft(draft) => Ok(SiteCommandResult::Draft(draft)),
        Response::Missing(paths) => Ok(SiteCommandResult::Missing(paths)),
        Response::Refused(refusal) => Err(refusal.into()),
        Response::App(answer) => apps::outcome_of(answer),
        Response::Kv(answer) => keys::outcome_of(answer),
        Response::Txn(answer) => txn::check_evicted(answer).map(|()| SiteCommandResult::Done),
        _ => Err(Problem::UNEXPECTED),
    }
}

/// This node applies the change before it answers. The other nodes do within a second.
async fn configure(
    sender: &CommandSender<'_>,
    what: String,
    command: impl Into<ClientOperation>,
) -> Result<SiteCommandResult> {
    let answer = sender.order_audited(what, command).await?;
    sender.caller.node.refresh_settings().await.ok();
    outcome_of(answer)
}

/// Visitors cannot see a draft, so uploading to one is not audited.
async fn fill(
    sender: &CommandSender<'_>,
    host: &str,
    draft: FolderId,
    upload: DraftUpload,
) -> Result<SiteCommandResult> {
    let root = root(host, Some(draft))?;
    let step = match upload {
        DraftUpload::Rules(rules) => {
            ReleaseStep::SetRules { rules: releases::check_rules(rules)?, make_public: Vec::new() }
        }
        DraftUpload::Keep(pages) => releases::keep(pages)?,
        DraftUpload::Pieces(chunks) => {
            sender.adapters.uploads.add_chunks(&sender.caller, root, chunks).await?;
            return Ok(SiteCommandResult::Done);
        }
    };
    outcome_of(sender.order(SiteOperation::Release(root, step)).await?)
}

/// The fields that are set, as `name = value`.
fn describe_settings(change: SettingsChange) -> String {
    let value = serde_json::to_value(change).unwrap_or_default();
    let fields = value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    fields.map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ")
}
