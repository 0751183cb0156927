//! The audit log, and the operations that are entered in it together with their outcome.

use troika_execution::Transaction;
use troika_operations::admin::{self, AuditEvent};
use troika_operations::audit::{AuditRecord, Audited, CommandOutcome};
use troika_operations::site::{Access, Answer, Operation, Refusal, SiteSettings, Step};
use troika_operations::{app, kv, txn};
use troika_wire::bundle::UnixMs;
use troika_wire::codec::{decode, decode_start, encode};
use troika_wire::envelope::Reply;

use super::governance::is_next;
use super::records::{Key, Records};
use super::scope::Caller;

const ENTRIES_PER_PAGE: usize = 200;
/// So that a page of entries fits in a reply.
const REFUSAL_BYTES_MAX: usize = 512;
/// What an entry costs besides its text.
const ENTRY_OVERHEAD_BYTES: u64 = 256;
/// Above the storage limit, so that a full site can still be rolled back.
pub(super) const RESERVE_BYTES: u64 = 64 * 1024;

/// `perform` changes nothing if it refuses.
pub fn run(
    transaction: &mut Transaction,
    caller: Caller,
    Audited { signer, what, operation }: Audited,
    perform: impl FnOnce(&mut Transaction, Operation) -> Reply,
) -> Result<Reply, Refusal> {
    let operation = decode(&operation).ok().filter(|it| !matches!(it, Operation::Audited(_)));
    let (operation, mut records) =
        (operation.ok_or(Refusal::Malformed)?, Records::new(transaction));
    let token = caller.grant(&mut records, Access::Read)?.map(|grant| grant.name);
    if signer.as_ref().is_some_and(|signer| !is_next(&mut records, &signer.government)) {
        return Ok(Reply::new(encode(&Answer::Governed(admin::Answer::Outdated))));
    }
    // Nothing is deleted from the log, so a token's entries count towards the storage limit.
    let cost = if token.is_some() { ENTRY_OVERHEAD_BYTES + what.len() as u64 } else { 0 };
    let limit_bytes = records.load_or_default::<SiteSettings>(Key::Settings).storage_bytes;
    let is_full = records.ledger().used_bytes + cost > limit_bytes.saturating_add(RESERVE_BYTES);
    if token.is_some() && is_full && !matches!(operation, Operation::Release(_, Step::Delete(_))) {
        return Err(Refusal::StorageFull { limit_bytes });
    }

    let reply = perform(transaction, operation);
    let outcome = match decode(&reply.body) {
        Ok(Answer::App(app::Answer::Later)) => return Ok(reply),
        Ok(answer) if is_done(&answer) => CommandOutcome::Done,
        _ if token.is_some() => return Ok(reply),
        _ => CommandOutcome::Refused(
            Some(reply.body.clone()).filter(|it| it.len() <= REFUSAL_BYTES_MAX),
        ),
    };
    let mut records = Records::new(transaction);
    records.ledger().used_bytes += cost;
    let by = match (&signer, token) {
        (Some(signer), _) => signer.name.clone(),
        (None, Some(name)) => format!("the token {name:?}"),
        (None, None) => "the owner's token".to_owned(),
    };
    let deed = AuditEvent { by, what, command: signer.as_ref().map(|signer| signer.command) };
    let number = append(&mut records, &deed, Some(&outcome));
    if let Some(signer) = signer {
        records.store(Key::Government, &signer.government);
        records.store(Key::LastSigned, &number);
    }
    records.commit();
    Ok(reply)
}

/// Returns the entry's number.
pub fn append(records: &mut Records, deed: &AuditEvent, outcome: Option<&CommandOutcome>) -> u64 {
    let number = records.load_or_default::<u64>(Key::AuditLength) + 1;
    let mut entry = encode(&(number, records.time(), deed));
    entry.extend(outcome.map(encode).unwrap_or_default());
    records.store_bytes(Key::Audit(number), entry.into());
    records.store(Key::AuditLength, &number);
    number
}

/// Latest first.
pub fn page(records: &mut Records, before: u64) -> Vec<AuditRecord> {
    let end = before.min(records.load_or_default::<u64>(Key::AuditLength) + 1);
    (1..end).rev().take(ENTRIES_PER_PAGE).filter_map(|number| load(records, number)).collect()
}

pub fn last_signed(records: &mut Records) -> Option<AuditRecord> {
    let number = records.load(Key::LastSigned)?;
    load(records, number)
}

fn load(records: &mut Records, number: u64) -> Option<AuditRecord> {
    let stored = records.load_bytes(Key::Audit(number))?;
    let ((number, time, deed), outcome) =
        decode_start::<(u64, UnixMs, AuditEvent)>(&stored).ok()?;
    Some(AuditRecord { number, time, deed, outcome: decode(outcome).ok() })
}

fn is_done(answer: &Answer) -> bool {
    match answer {
        Answer::Refused(_) | Answer::App(app::Answer::Refused(_)) => false,
        Answer::Kv(kv::Answer { outcome: Ok(kv::Outcome::Ran(effects)), .. }) => {
            !effects.contains(&kv::Effect::Tested(false))
        }
        Answer::Kv(answer) => answer.outcome.is_ok(),
        Answer::Txn(answer) => matches!(answer, Ok(txn::Outcome::Is(_, txn::State::Aborted(_), _))),
        _ => true,
    }
}
