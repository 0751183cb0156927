//! Executes an operation from a log of release 0.1.0, and encodes the reply as that release did.

use bytes::Bytes;
use troika_execution::Transaction;
use troika_operations::admin::AdminResponse;
use troika_operations::app::{AppOperation, AppResponse};
use troika_operations::auth::AuthOperation;
use troika_operations::blobs::{BlobOperation, BlobPurpose};
use troika_operations::settings::SettingsOperation;
use troika_operations::site::SiteOperation;
use troika_operations::{Operation, Response, ServiceError};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Reply};
use troika_wire::level::LEVEL_MIN;

use super::formats::Level3OwnerOperation::{
    AddHost, AddToken, ChangeSettings, ListTokens, RemoveHost, RevokeToken,
};
use super::formats::{Level3AppOperation as OldApp, Level3Grant, Level3Operation as Old};
use crate::auth::{Requester, tokens};
use crate::router::or_error;
use crate::storage::{Key, WriteBatch};
use crate::{Result, Router, blobs};

/// The positions of the responses whose contents have changed.
const TOKENS_RESPONSE: u8 = 15;
const AUDIT_RESPONSE: [u8; 2] = [17, 3];
const APPS_RESPONSE: [u8; 2] = [19, 4];

pub fn replay(
    router: &Router,
    transaction: &mut Transaction,
    caller: Requester,
    old: &[u8],
) -> Reply {
    let is_level_3 = transaction.level() < LEVEL_MIN;
    let operation = decode(old).ok().filter(|_| is_level_3).ok_or(ServiceError::Malformed);
    or_error(operation.and_then(|operation| execute(router, transaction, caller, operation)))
}

fn execute(
    router: &Router,
    transaction: &mut Transaction,
    caller: Requester,
    operation: Old,
) -> Result<Reply> {
    let purpose = BlobPurpose::Page;
    let operation = match operation {
        // A new cluster refused these until its first config update had set the level.
        Old::App(_) | Old::Txn(_) | Old::KvRetry(..) if transaction.level() == 0 => {
            return Err(ServiceError::Malformed);
        }
        Old::Ping => Operation::Ping,
        Old::Get(target) => Operation::Site(SiteOperation::Get(target)),
        Old::GetChunk(blob, index) => Operation::Blobs(BlobOperation::GetChunk { blob, index }),
        Old::Describe(target) => Operation::Site(SiteOperation::Describe(target)),
        Old::List(target, below) => Operation::Site(SiteOperation::List { target, below }),
        Old::CheckWriter => Operation::Auth(AuthOperation::CheckWriter),
        Old::Stage(blob, chunk) => Operation::Blobs(BlobOperation::Stage { purpose, blob, chunk }),
        Old::Abandon(blob) => Operation::Blobs(BlobOperation::Abandon { purpose, blob }),
        Old::Write(write) => Operation::Site(SiteOperation::Write(write)),
        Old::DryRun(write, bytes) => Operation::Site(SiteOperation::DryRun(write, bytes)),
        Old::Release(target, step) => {
            return WriteBatch::run(transaction, |batch| {
                super::releases::execute_step(batch, caller, &target, step)
            });
        }
        Old::Configuration => Operation::Settings(SettingsOperation::Get),
        Old::Certificate(host) => Operation::Site(SiteOperation::Certificate(host)),
        Old::Owner(ListTokens) => {
            return WriteBatch::run(transaction, |batch| list_tokens(batch, caller));
        }
        Old::Owner(AddToken(credential, grant)) => {
            return WriteBatch::run(transaction, |batch| {
                caller.require_owner(batch)?;
                tokens::register(batch, credential, &grant.name, grant.host.as_deref())?;
                batch.store(Key::Token(credential), &grant);
                Ok(Response::Created.into_reply())
            });
        }
        Old::Owner(RevokeToken(name)) => Operation::Auth(AuthOperation::RevokeToken(name)),
        Old::Owner(AddHost(name, sealed)) => Operation::Site(SiteOperation::AddHost(name, sealed)),
        Old::Owner(RemoveHost(name)) => Operation::Site(SiteOperation::RemoveHost(name)),
        Old::Owner(ChangeSettings(it)) => Operation::Settings(SettingsOperation::Change(it)),
        Old::Admin(admin) => Operation::Admin(admin),
        Old::Kv(kv) => Operation::Kv(kv, None),
        Old::KvRetry(age, kv) => Operation::Kv(kv, Some(age)),
        Old::Txn(txn) => Operation::Txn(txn),
        Old::App(OldApp::Mounts) => Operation::App(AppOperation::Mounts),
        Old::App(OldApp::Stage(blob, chunk)) => {
            let blob =
                WriteBatch::run(transaction, |batch| blobs::stage(batch, purpose, blob, chunk))?;
            return Ok(Response::Staged(blob).into_reply());
        }
        Old::App(OldApp::Call(call)) => Operation::App(AppOperation::Call(call, u64::MAX)),
        Old::App(OldApp::List) => Operation::App(AppOperation::List),
        Old::App(OldApp::Change(at, change)) => Operation::App(AppOperation::Change(at, change)),
    };
    let reply = router.route(transaction, caller, operation);
    let continuation = reply.continuation.map(|next| match next {
        Continuation::AtOnce(next) => Continuation::AtOnce(old_continuation(next)),
        Continuation::WhenWritten(next) => Continuation::WhenWritten(old_continuation(next)),
    });
    Ok(Reply { body: old_body(reply.body), continuation, ..reply })
}

fn list_tokens(batch: &mut WriteBatch, caller: Requester) -> Result<Reply> {
    caller.require_owner(batch)?;
    let credentials = tokens::credentials(batch).into_iter();
    let grants: Vec<Level3Grant> =
        credentials.filter_map(|one| batch.load(Key::Token(one))).collect();
    Ok(Reply::new(encode(&(TOKENS_RESPONSE, grants))))
}

fn old_body(body: Bytes) -> Bytes {
    match decode(&body) {
        Ok(Response::Admin(AdminResponse::Audit(records))) => {
            let records = records.into_iter().map(|one| (one.number, one.time, one.event));
            encode(&(AUDIT_RESPONSE, Vec::from_iter(records))).into()
        }
        Ok(Response::App(AppResponse::Apps(apps))) => {
            let apps = apps.into_iter().map(|app| {
                (app.place, app.live, app.previous, app.secrets, app.keys, app.data_bytes)
            });
            encode(&(APPS_RESPONSE, Vec::from_iter(apps))).into()
        }
        _ => body,
    }
}

fn old_continuation(next: Bytes) -> Bytes {
    match Operation::decode(&next) {
        Some(Operation::Site(SiteOperation::List { target, below })) => {
            encode(&Old::List(target, below)).into()
        }
        Some(Operation::Kv(watch, _)) => encode(&Old::Kv(watch)).into(),
        _ => next,
    }
}
