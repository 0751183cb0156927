//! Executes an operation from a log of release 0.1.0.
//!
//! Reads run too, because the length of a bundle's replies decided which of its requests ran.

use troika_execution::Transaction;
use troika_operations::app::AppOperation;
use troika_operations::auth::{Access, AuthOperation};
use troika_operations::blobs::{BlobOperation, BlobPurpose};
use troika_operations::settings::SettingsOperation;
use troika_operations::site::{KEPT_PAGES_MAX, SiteOperation, SiteTarget};
use troika_operations::{Operation, Response, ServiceError};
use troika_wire::codec::decode;
use troika_wire::envelope::Reply;
use troika_wire::level::LEVEL_MIN;

use super::formats::Level3OwnerOperation::{
    AddHost, AddToken, ChangeSettings, ListTokens, RemoveHost, RevokeToken,
};
use super::formats::{
    Level3AppOperation as OldApp, Level3Operation as Old, Level3ReleaseStep as Step, Level3Rules,
};
use crate::auth::{Requester, tokens};
use crate::site::{Releases, Scope, drafts, garbage};
use crate::storage::{Key, WriteBatch};
use crate::{Result, Router, blobs};

pub fn replay(
    router: &Router,
    transaction: &mut Transaction,
    caller: Requester,
    encoded: &[u8],
) -> Reply {
    let malformed = Response::Refused(ServiceError::Malformed).into_reply();
    let Some(operation) = decode(encoded).ok().filter(|_| transaction.level() < LEVEL_MIN) else {
        return malformed;
    };
    let purpose = BlobPurpose::Page;
    let operation = match operation {
        // A new cluster refused these until its first config update had set the level.
        Old::App(_) | Old::Txn(_) | Old::KvRetry(..) if transaction.level() == 0 => {
            return malformed;
        }
        Old::Ping => Operation::Ping,
        Old::Get(target) => Operation::Site(SiteOperation::Get(target)),
        Old::GetChunk(blob, index) => Operation::Blobs(BlobOperation::GetChunk { blob, index }),
        Old::Describe(target) => Operation::Site(SiteOperation::Describe(target)),
        Old::List(target, _) => Operation::Site(SiteOperation::List { target, after: None }),
        Old::CheckWriter => Operation::Auth(AuthOperation::CheckWriter),
        Old::Stage(blob, chunk) => {
            Operation::Blobs(BlobOperation::Stage { purpose, blob, index: None, chunk })
        }
        Old::Abandon(blob) => Operation::Blobs(BlobOperation::Abandon { purpose, blob }),
        Old::Write(write) => Operation::Site(SiteOperation::Write(write)),
        Old::DryRun(write, bytes) => Operation::Site(SiteOperation::DryRun(write, bytes)),
        Old::Release(target, step) => {
            return WriteBatch::run(transaction, |batch| {
                release_step(batch, caller, &target, step)
            });
        }
        Old::Configuration => Operation::Settings(SettingsOperation::Get),
        Old::Certificate(host) => Operation::Site(SiteOperation::Certificate(host)),
        Old::Owner(ListTokens) => Operation::Auth(AuthOperation::ListTokens),
        Old::Owner(AddToken(credential, grant)) => {
            return WriteBatch::run(transaction, |batch| {
                caller.require_owner(batch)?;
                tokens::register(batch, credential, &grant.name, grant.host.as_deref())?;
                batch.store(Key::Token(credential), &grant);
                Ok(Response::Created.into_reply())
            });
        }
        Old::Owner(RevokeToken(name)) => Operation::Auth(AuthOperation::RevokeToken(name)),
        Old::Owner(AddHost(name, encrypted)) => {
            Operation::Site(SiteOperation::AddHost(name, encrypted))
        }
        Old::Owner(RemoveHost(name)) => Operation::Site(SiteOperation::RemoveHost(name)),
        Old::Owner(ChangeSettings(it)) => Operation::Settings(SettingsOperation::Change(it)),
        Old::Admin(admin) => Operation::Admin(admin),
        Old::Kv(kv) => Operation::Kv(kv, None),
        Old::KvRetry(age, kv) => Operation::Kv(kv, Some(age)),
        Old::Txn(txn) => Operation::Txn(txn),
        Old::App(OldApp::Mounts) => Operation::App(AppOperation::Mounts),
        Old::App(OldApp::Stage(blob, chunk)) => {
            return WriteBatch::run(transaction, |batch| {
                Ok(Response::Staged(blobs::stage(batch, purpose, blob, None, chunk)?).into_reply())
            });
        }
        Old::App(OldApp::Call(call)) => Operation::App(AppOperation::Call(call, u64::MAX)),
        Old::App(OldApp::List) => Operation::App(AppOperation::List),
        Old::App(OldApp::Change(at, change)) => Operation::App(AppOperation::Change(at, change)),
    };
    router.route(transaction, caller, operation)
}

/// Level 3 kept only the previous release.
fn release_step(
    batch: &mut WriteBatch,
    caller: Requester,
    target: &SiteTarget,
    step: Step,
) -> Result<Reply> {
    let scope = Scope::resolve(batch, caller, target)?;
    let access = if step == Step::Describe { Access::Read } else { Access::Write };
    scope.require(batch, "/", access)?;
    let Scope { site, releases, root, .. } = scope;
    let Releases { live, level_3_previous: previous, .. } = releases;
    match step {
        Step::Describe => {}
        Step::Begin => {
            let draft = drafts::begin(batch, site);
            let rules: Level3Rules = batch.load_or_default(Key::Rules(live));
            batch.store(Key::Rules(draft), &rules);
            return Ok(Response::Draft(draft).into_reply());
        }
        Step::Keep(_) | Step::Publish if scope.is_live() => {
            return Err(ServiceError::NoSuchDraft);
        }
        Step::Keep(pages) if pages.len() > KEPT_PAGES_MAX => {
            return Err(ServiceError::Malformed);
        }
        Step::Keep(pages) => {
            let mut missing = Vec::new();
            for (path, digest) in pages {
                match drafts::find_same(batch, live, &path, digest) {
                    Some(same) => _ = drafts::add_shared(batch, root, &path, same)?,
                    None => missing.push(path),
                }
            }
            return Ok(Response::Missing(missing).into_reply());
        }
        Step::SetRules(rules) => batch.store(Key::Rules(root), &rules),
        Step::Publish => {
            drafts::end(batch, root);
            previous.into_iter().for_each(|oldest| garbage::discard_tree(batch, oldest));
            let published = Releases { live: root, level_3_previous: Some(live), ..releases };
            batch.store(Key::Site(site), &published);
        }
        Step::RollBack => {
            let back = previous.ok_or(ServiceError::NoPreviousRelease)?;
            let swapped =
                Releases { live: back, level_3_previous: Some(live), rolled_back_at: batch.time() };
            batch.store(Key::Site(site), &swapped);
        }
    }
    Ok(Response::Done.into_reply())
}
