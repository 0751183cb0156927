//! Administrators' commands to the sites. The office has checked their signatures, and they run
//! with the owner's credential.

mod uploads;

use std::rc::Rc;

use futures_util::{StreamExt, TryStreamExt};
use troika_api::{Filling, FolderEntry, Refusal, SiteCommand, SiteOutcome, TransactionCommand};
use troika_wire::site::{Administration, Answer, FolderId, Operation, Resource, Step, Target};

pub use self::uploads::Uploads;
use crate::admin::{hosts, releases, settings, tokens};
use crate::problem::Problem;
use crate::visit::host_name;
use crate::{Standing, apps, etcd, listing, path, txn};

const ENTRIES_MAX: usize = 5000;
const NAME_BYTES_MAX: usize = 253;

impl Standing {
    /// The words for the audit log, if the command is one that takes a serial. They are written
    /// before it runs, so they say what was ordered.
    pub fn site_deed(&self, command: &SiteCommand) -> Result<Option<String>, Refusal> {
        deed(command).map_err(|problem| self.refusal_for(problem))
    }

    pub async fn obey(self: &Rc<Self>, command: SiteCommand) -> Result<SiteOutcome, Refusal> {
        self.check_whole().map_err(|Problem(_, why)| Refusal::invalid(why))?;
        self.carry_out(command).await.map_err(|problem| self.refusal_for(problem))
    }

    async fn carry_out(self: &Rc<Self>, command: SiteCommand) -> Result<SiteOutcome, Problem> {
        let step = |host: &str, draft, step| Ok(Operation::Release(root(host, draft)?, step));
        let operation: Result<_, Problem> = match command {
            SiteCommand::Describe { host } => step(&host, None, Step::Describe),
            SiteCommand::List { host, path } => {
                return self.list(Target { path: path::check(&path)?, ..root(&host, None)? }).await;
            }
            SiteCommand::Keys(command) => return etcd::signed::obey(self, command).await,
            SiteCommand::Apps(command) => {
                return apps::management::obey(self, command, None).await.map(SiteOutcome::Apps);
            }
            SiteCommand::Transactions(command) => return txn::obey(self, command).await,
            SiteCommand::ListTokens => Ok(Operation::Administer(Administration::ListTokens)),
            SiteCommand::CreateToken(grant) => {
                let (token, order) = tokens::draw(self, tokens::check(grant)?)?;
                self.order_as_owner(&Operation::Administer(order)).await?;
                return Ok(SiteOutcome::Token(token));
            }
            SiteCommand::RevokeToken(name) => {
                Ok(Operation::Administer(Administration::RevokeToken(name)))
            }
            SiteCommand::ChangeSettings(change) => {
                Ok(Operation::Administer(Administration::ChangeSettings(change)))
            }
            SiteCommand::BeginDraft { host } => step(&host, None, Step::Begin),
            SiteCommand::Publish { host, draft } => step(&host, Some(draft), Step::Publish),
            SiteCommand::RollBack { host } => step(&host, None, Step::RollBack),
            SiteCommand::Fill { host, draft, filling } => match filling {
                Filling::Rules(rules) => step(&host, Some(draft), releases::set_rules(rules)?),
                Filling::Keep(pages) => step(&host, Some(draft), releases::keep(pages)?),
                Filling::Pieces(pieces) => {
                    let taken = self.uploads.take(self, root(&host, Some(draft))?, pieces).await;
                    return taken.map(|()| SiteOutcome::Done);
                }
            },
        };
        Ok(match self.order_as_owner(&operation?).await? {
            Answer::Site(site) => SiteOutcome::Described { site, hosts: hosts::list(self).await? },
            Answer::Tokens(grants) => SiteOutcome::Tokens(grants),
            Answer::Draft(draft) => SiteOutcome::Draft(draft),
            Answer::Missing(paths) => SiteOutcome::Missing(paths),
            Answer::Settings(_) => {
                self.follower.refresh(&self.client).await.ok();
                SiteOutcome::Done
            }
            _ => SiteOutcome::Done,
        })
    }

    async fn list(self: &Rc<Self>, folder: Target) -> Result<SiteOutcome, Problem> {
        let all = listing::entries_at(self.clone(), Some(self.owner), folder);
        let mut entries: Vec<_> = all.take(ENTRIES_MAX + 1).map_ok(entry).try_collect().await?;
        let has_more = entries.len() > ENTRIES_MAX;
        entries.truncate(ENTRIES_MAX);
        Ok(SiteOutcome::Listing { entries, has_more })
    }

    async fn order_as_owner(&self, operation: &Operation) -> Result<Answer, Problem> {
        self.client.order(Some(self.owner), operation).await
    }
}

fn deed(command: &SiteCommand) -> Result<Option<String>, Problem> {
    let site = |host: &str| match root(host, None)?.host {
        host if host.is_empty() => Ok::<_, Problem>("the default site".to_owned()),
        host => Ok(format!("the site {host:?}")),
    };
    Ok(Some(match command {
        SiteCommand::CreateToken(grant) => {
            short(grant.host.as_deref().unwrap_or_default())?;
            format!("ordered a token: {}", in_words(&tokens::check(grant.clone())?))
        }
        SiteCommand::RevokeToken(name) => format!("ordered the token {:?} revoked", short(name)?),
        SiteCommand::ChangeSettings(change) => {
            settings::check(*change)?;
            format!("ordered the settings {}", in_words(change))
        }
        SiteCommand::BeginDraft { host } => format!("ordered a draft of {}", site(host)?),
        SiteCommand::Publish { host, draft } => {
            format!("ordered release {draft} of {} published", site(host)?)
        }
        SiteCommand::RollBack { host } => format!("ordered {} rolled back", site(host)?),
        SiteCommand::Keys(command) => return etcd::signed::deed(command),
        SiteCommand::Apps(command) => return apps::management::deed(command),
        SiteCommand::Transactions(TransactionCommand::Abort(id)) => {
            format!("ordered the transaction {id} aborted")
        }
        SiteCommand::Describe { .. }
        | SiteCommand::Transactions(TransactionCommand::List)
        | SiteCommand::List { .. }
        | SiteCommand::ListTokens
        | SiteCommand::Fill { .. } => return Ok(None),
    }))
}

/// The fields that are set, as `name = value`.
fn in_words(value: &impl serde::Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    let fields = value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    fields.map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ")
}

fn short(name: &str) -> Result<&str, Problem> {
    let too_long = Problem::bad_request("A name can have at most 253 bytes.");
    if name.len() <= NAME_BYTES_MAX { Ok(name) } else { Err(too_long) }
}

fn root(host: &str, draft: Option<FolderId>) -> Result<Target, Problem> {
    Ok(Target { host: host_name(short(host)?), draft, path: "/".into() })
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
