//! For each command that changes something: its operation, and its words for the audit log.

use troika_api::{DraftUpload, SiteCommand, SiteOutcome};
use troika_operations::site::{
    Administration, Answer, FolderId, Operation, SettingsChange, SiteSettings, Step,
};

use super::releases::{self, root};
use super::{Sender, hosts, tokens};
use crate::problem::Problem;
use crate::{apps, etcd, txn};

pub async fn run(sender: &Sender<'_>, command: SiteCommand) -> Result<SiteOutcome, Problem> {
    let take_step = async |host: &str, draft, step, what: &dyn Fn(String) -> String| {
        let root = root(host, draft)?;
        let site = match &*root.host {
            "" => "the default site".to_owned(),
            host => format!("the site {host:?}"),
        };
        outcome_of(sender.change(what(site), &Operation::Release(root, step)).await?)
    };
    match command {
        SiteCommand::Keys(command) => etcd::signed::run(sender, command).await,
        SiteCommand::Apps(command) => apps::management::run(sender, command).await,
        SiteCommand::Transactions(command) => txn::run(sender, command).await,
        SiteCommand::CreateToken(rights) => tokens::create(sender, rights).await,
        SiteCommand::RevokeToken(name) => {
            let what = format!("ordered the token {name:?} revoked");
            let order = Administration::RevokeToken(tokens::check_name(name)?);
            outcome_of(sender.change(what, &Operation::Administer(order)).await?)
        }
        SiteCommand::ChangeSettings(change) => {
            let checked = SiteSettings::default().with(change).validate();
            checked.map_err(|error| Problem::bad_request(format!("{error}.")))?;
            let what = format!("ordered the settings {}", in_words(change));
            configure(sender, what, Administration::ChangeSettings(change)).await
        }
        SiteCommand::AddHost { name, certificate } => {
            let (what, order) = hosts::add(sender.node, &name, certificate).await?;
            configure(sender, what, order).await
        }
        SiteCommand::RemoveHost(name) => {
            let name = root(&name, None)?.host;
            let what = format!("ordered the host {name:?} removed, with its site and apps");
            configure(sender, what, Administration::RemoveHost(name)).await
        }
        SiteCommand::BeginDraft { host } => {
            take_step(&host, None, Step::Begin, &|site| format!("ordered a draft of {site}")).await
        }
        SiteCommand::Publish { host, draft, make_public } => {
            let (make_public, also) = releases::folders_to_open(&make_public)?;
            let what = |site| format!("ordered release {draft} of {site} published{also}");
            take_step(&host, Some(draft), Step::Publish { make_public }, &what).await
        }
        SiteCommand::RollBack { host, to, make_public } => {
            let (make_public, also) = releases::folders_to_open(&make_public)?;
            let target = to.map(|release| format!(" to release {release}")).unwrap_or_default();
            let what = |site| format!("ordered {site} rolled back{target}{also}");
            take_step(&host, None, Step::RollBack { to, make_public }, &what).await
        }
        SiteCommand::SetRules { host, rules, make_public } => {
            let (make_public, also) = releases::folders_to_open(&make_public)?;
            let step = Step::SetRules { rules: releases::check_rules(rules)?, make_public };
            take_step(&host, None, step, &|site| format!("ordered new rules for {site}{also}"))
                .await
        }
        SiteCommand::DeleteRelease { host, release } => {
            let what = |site| format!("ordered release {release} of {site} deleted");
            take_step(&host, None, Step::Delete(release), &what).await
        }
        SiteCommand::Fill { host, draft, filling } => fill(sender, &host, draft, filling).await,
        SiteCommand::Describe { .. } | SiteCommand::List { .. } | SiteCommand::ListTokens => {
            Err(Problem::UNEXPECTED)
        }
    }
}

/// What the answer to a change means.
pub fn outcome_of(answer: Answer) -> Result<SiteOutcome, Problem> {
    match answer {
        Answer::Done => Ok(SiteOutcome::Done),
        Answer::Created => Ok(SiteOutcome::Created),
        Answer::Settings(settings) => Ok(SiteOutcome::Settings(settings)),
        Answer::Draft(draft) => Ok(SiteOutcome::Draft(draft)),
        Answer::Missing(paths) => Ok(SiteOutcome::Missing(paths)),
        Answer::Refused(refusal) => Err(refusal.into()),
        Answer::App(answer) => apps::management::outcome_of(answer),
        Answer::Kv(answer) => etcd::signed::outcome_of(answer),
        Answer::Txn(answer) => txn::outcome_of_eviction(answer),
        _ => Err(Problem::UNEXPECTED),
    }
}

/// This node follows the change before it answers, and the others within a second.
async fn configure(
    sender: &Sender<'_>,
    what: String,
    order: Administration,
) -> Result<SiteOutcome, Problem> {
    let answer = sender.change(what, &Operation::Administer(order)).await?;
    sender.node.follower.refresh(&sender.node.client).await.ok();
    outcome_of(answer)
}

/// No visitor sees a draft, so filling one is not audited.
async fn fill(
    sender: &Sender<'_>,
    host: &str,
    draft: FolderId,
    filling: DraftUpload,
) -> Result<SiteOutcome, Problem> {
    let root = root(host, Some(draft))?;
    let step = match filling {
        DraftUpload::Rules(rules) => {
            Step::SetRules { rules: releases::check_rules(rules)?, make_public: Vec::new() }
        }
        DraftUpload::Keep(pages) => releases::keep(pages)?,
        DraftUpload::Pieces(pieces) => {
            return sender
                .node
                .uploads
                .take(sender, root, pieces)
                .await
                .map(|()| SiteOutcome::Done);
        }
    };
    outcome_of(sender.order(&Operation::Release(root, step)).await?)
}

/// The fields that are set, as `name = value`.
fn in_words(change: SettingsChange) -> String {
    let value = serde_json::to_value(change).unwrap_or_default();
    let fields = value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    fields.map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ")
}
