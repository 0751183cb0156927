//! Users' apps: where they are mounted, their versions, secrets and keys, and running them.

#[cfg(test)]
mod api_tests;
mod calling;
mod changes;
mod data;
mod pace;
pub mod registry;
#[cfg(test)]
mod tests;

use std::cell::RefCell;

use bytes::Bytes;
use troika_execution::Transaction;
use troika_js_runtime::Runtime;
use troika_operations::app::{
    APPS_LEVEL, Answer, AppSummary, Change, Mounts, Operation, Payload, REQUEST_BODY_BYTES_MAX,
};
use troika_operations::site::{self, Access, CHUNK_BYTES, Grant, Hosts, Refusal};
use troika_wire::codec::encode;
use troika_wire::envelope::Reply;
use troika_wire::level::Level;

pub use self::data::sweep;
pub use self::registry::{covers, first_with_keys, remove_all_of};
use crate::level3;
use crate::site::{Caller, Key, Records, stage};

/// Code comes with the names of its modules.
const STAGED_CHUNKS_MAX: u32 = (REQUEST_BODY_BYTES_MAX / CHUNK_BYTES) as u32 + 2;

/// It keeps only what follows from the state. The interpreter is made when it is first needed.
#[derive(Default)]
pub struct Apps(RefCell<Option<Runtime>>);

impl Apps {
    pub fn run(
        &self,
        transaction: &mut Transaction,
        caller: Caller,
        operation: Operation,
        is_keyed: bool,
    ) -> Result<Reply, Refusal> {
        if transaction.level() < APPS_LEVEL {
            return Err(Refusal::Malformed);
        }
        let grant = match &operation {
            Operation::List | Operation::Change(..) => {
                authorize(&mut Records::new(transaction), caller, &operation)?
            }
            _ => None,
        };
        if let Operation::Change(_, Change::Deploy(_)) = operation
            && !pace::admit_deployment(transaction)
        {
            return Ok(put_off(transaction));
        }
        let (mut runtime, level) = (self.0.borrow_mut(), transaction.level());
        let mut view = Records::new(transaction);
        let records = &mut view;
        let answer = match operation {
            Operation::Call(call) => {
                return calling::call(
                    transaction,
                    at_level(&mut runtime, level),
                    &call,
                    None,
                    is_keyed,
                );
            }
            Operation::CallWithin(call, room) => {
                return calling::call(
                    transaction,
                    at_level(&mut runtime, level),
                    &call,
                    Some(room),
                    is_keyed,
                );
            }
            Operation::Mounts => site::Answer::App(Answer::Mounts(Mounts {
                places: registry::mounts(records).into_iter().map(|(place, _)| place).collect(),
                hosts: records.load_or_default::<Hosts>(Key::Hosts).into_keys().collect(),
            })),
            Operation::Stage { blob, chunk } => site::Answer::Staged(stage(records, blob, chunk)?),
            Operation::List => {
                let mut apps = registry::summarize_all(records);
                apps.retain(|app| grant.as_ref().is_none_or(|grant| grant.deploys(&app.place)));
                answer(records, apps)
            }
            Operation::Change(place, change) => {
                match changes::make(records, at_level(&mut runtime, level), place, change)? {
                    Ok(summary) => answer(records, summary.into_iter().collect()),
                    Err(refusal) => return Ok(reply(Answer::Refused(refusal))),
                }
            }
        };
        view.check_room()?;
        view.commit();
        Ok(Reply::new(encode(&answer)))
    }
}

fn at_level(runtime: &mut Option<Runtime>, level: Level) -> &mut Runtime {
    let runtime = runtime.get_or_insert_default();
    runtime.set_level(level);
    runtime
}

fn reply(answer: Answer) -> Reply {
    Reply::new(encode(&site::Answer::App(answer)))
}

fn put_off(transaction: &mut Transaction) -> Reply {
    transaction.put_off();
    reply(Answer::Later)
}

/// A token may list, deploy and roll back its app. Nothing is returned for the owner.
fn authorize(
    records: &mut Records,
    caller: Caller,
    operation: &Operation,
) -> Result<Option<Grant>, Refusal> {
    let Some(grant) = caller.grant(records, Access::Read)? else { return Ok(None) };
    let is_allowed = match operation {
        Operation::Change(_, Change::Remove { .. } | Change::SetSecret { .. }) => false,
        Operation::Change(place, _) => grant.deploys(place),
        _ => grant.app.is_some(),
    };
    if is_allowed { Ok(Some(grant)) } else { Err(Refusal::Forbidden) }
}

fn answer(records: &Records, apps: Vec<AppSummary>) -> site::Answer {
    site::Answer::App(if records.is_level_3() {
        level3::app_answer(apps)
    } else {
        Answer::Apps(apps)
    })
}

fn unstage(records: &mut Records, payload: &Payload) -> Result<Bytes, Refusal> {
    let Some(blob) = payload.blob else { return Ok(payload.tail.clone()) };
    let indexes = 0..payload.chunks.min(STAGED_CHUNKS_MAX);
    let chunks = indexes.map(|index| records.load_bytes(Key::Chunk(blob, index)));
    let pieces: Option<Vec<Bytes>> = chunks.chain([Some(payload.tail.clone())]).collect();
    let mut bytes = pieces.ok_or(Refusal::Expired)?.concat();
    bytes.truncate(payload.length as usize);
    Ok(bytes.into())
}
