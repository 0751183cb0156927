//! Users' apps: where they are mounted, their versions, secrets and keys, and running them.

mod calling;
mod changes;
mod data;
mod pace;
mod registry;
#[cfg(test)]
mod tests;

use std::cell::RefCell;

use bytes::Bytes;
use troika_apps::Runtime;
use troika_execution::Transaction;
use troika_wire::app::{
    APPS_LEVEL, Answer, Change, Mounts, Operation, Payload, REQUEST_BODY_BYTES_MAX,
};
use troika_wire::codec::encode;
use troika_wire::envelope::Reply;
use troika_wire::site::{self, Access, CHUNK_BYTES, Hosts, Refusal};

pub use self::data::sweep;
pub use self::registry::{covers, remove_all_of};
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
        if let Operation::Change(_, Change::Deploy(_)) = operation
            && caller.is_owner
            && !pace::admit_deployment(transaction)
        {
            return Ok(put_off(transaction));
        }
        let mut runtime = self.0.borrow_mut();
        let mut view = Records::new(transaction);
        let records = &mut view;
        let answer = match operation {
            Operation::Call(call) => {
                return calling::call(
                    transaction,
                    runtime.get_or_insert_default(),
                    &call,
                    is_keyed,
                );
            }
            Operation::Mounts => site::Answer::App(Answer::Mounts(Mounts {
                places: registry::mounts(records).into_iter().map(|(place, _)| place).collect(),
                hosts: records.load_or_default::<Hosts>(Key::Hosts).into_keys().collect(),
            })),
            Operation::Stage { blob, chunk } => site::Answer::Staged(stage(records, blob, chunk)?),
            Operation::List => {
                require_owner(records, caller)?;
                site::Answer::App(Answer::Apps(registry::summarize_all(records)))
            }
            Operation::Change(place, change) => {
                require_owner(records, caller)?;
                match changes::make(records, runtime.get_or_insert_default(), place, change)? {
                    Ok(summary) => site::Answer::App(Answer::Apps(summary.into_iter().collect())),
                    Err(refusal) => return Ok(reply(Answer::Refused(refusal))),
                }
            }
        };
        view.check_room()?;
        view.commit();
        Ok(Reply::new(encode(&answer)))
    }
}

fn reply(answer: Answer) -> Reply {
    Reply::new(encode(&site::Answer::App(answer)))
}

fn put_off(transaction: &mut Transaction) -> Reply {
    transaction.put_off();
    reply(Answer::Later)
}

fn require_owner(records: &mut Records, caller: Caller) -> Result<(), Refusal> {
    caller.grant(records, Access::Read)?.map_or(Ok(()), |_| Err(Refusal::Forbidden))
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
