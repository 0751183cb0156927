//! Validates a request as etcd does, and compiles it to a flat program.

use std::collections::BTreeSet;

use bytes::Bytes;
use troika_etcd_proto::request_op::Request;
use troika_etcd_proto::{Compare, PutRequest, RequestOp, TxnOutline, TxnRequest, compare};
use troika_operations::kv::{
    Comparison, KEY_BYTES_MAX, KeySelector, KvAction, KvError, KvProgram, KvStep, Operand, Relation,
};

use super::error::EtcdError;
use super::range::{self, keys_of};

const OPERATIONS_MAX: usize = 128;
/// Operations and comparisons together. Nesting multiplies etcd's limit.
const PARTS_MAX: usize = 8192;

#[derive(Default)]
struct Writes {
    puts: BTreeSet<Bytes>,
    deletions: Vec<KeySelector>,
}

pub fn compile(request: &Request) -> Result<KvProgram, EtcdError> {
    let mut program = KvProgram::new();
    add(&mut program, None, request, OPERATIONS_MAX)?;
    if parts(&program) > PARTS_MAX {
        return Err(EtcdError::TOO_MANY_OPERATIONS);
    } else if let Request::RequestTxn(txn) = request {
        writes_of_either_branch(txn)?;
    }
    Ok(program)
}

pub fn parts(program: &KvProgram) -> usize {
    let tests = program
        .iter()
        .map(|step| if let KvAction::Test(all) = &step.action { all.len() } else { 0 });
    program.len() + tests.sum::<usize>()
}

/// Counts a transaction's parts before decoding: two bytes on the wire can take over 100 in memory.
pub fn precheck_txn(bytes: &[u8]) -> Result<(), EtcdError> {
    fn count(TxnOutline { compare, success, failure }: &TxnOutline) -> usize {
        let nested = success.iter().chain(failure).filter_map(|one| one.request_txn.as_deref());
        compare.len() + success.len() + failure.len() + nested.map(count).sum::<usize>()
    }
    let is_within_limit = bytes.len() <= 2 * PARTS_MAX
        || count(&prost::Message::decode(bytes).map_err(EtcdError::malformed)?) <= PARTS_MAX;
    if is_within_limit { Ok(()) } else { Err(EtcdError::TOO_MANY_OPERATIONS) }
}

fn add(
    program: &mut KvProgram,
    guard: Option<(u32, bool)>,
    request: &Request,
    operations_max: usize,
) -> Result<(), EtcdError> {
    let action = match request {
        Request::RequestRange(range) => range::action(range)?,
        Request::RequestPut(request) => put(request)?,
        Request::RequestDeleteRange(delete) => KvAction::Delete {
            keys: keys_of(&delete.key, &delete.range_end)?,
            with_previous: delete.prev_kv,
        },
        Request::RequestTxn(TxnRequest { compare, success, failure }) => {
            let operations = compare.len().max(success.len()).max(failure.len());
            let left =
                operations_max.checked_sub(operations).ok_or(EtcdError::TOO_MANY_OPERATIONS)?;
            let (test, all) = (program.len() as u32, compare.iter().map(comparison));
            program.push(KvStep { guard, action: KvAction::Test(all.collect::<Result<_, _>>()?) });
            for (outcome, branch) in [(true, success), (false, failure)] {
                for operation in branch {
                    let request = operation.request.as_ref().ok_or(KvError::NoSuchKey)?;
                    add(program, Some((test, outcome)), request, left)?;
                }
            }
            return Ok(());
        }
    };
    program.push(KvStep { guard, action });
    Ok(())
}

fn put(request: &PutRequest) -> Result<KvAction, EtcdError> {
    let PutRequest { key, value, lease, prev_kv, ignore_value, ignore_lease } = request.clone();
    match key.len() {
        0 => Err(EtcdError::EMPTY_KEY),
        length if length > KEY_BYTES_MAX => Err(EtcdError::LONG_KEY),
        _ if ignore_value && !value.is_empty() => Err(EtcdError::VALUE_PROVIDED),
        _ if ignore_lease && lease != 0 => Err(EtcdError::LEASE_PROVIDED),
        _ => Ok(KvAction::Put {
            key,
            value: (!ignore_value).then_some(value),
            lease: (!ignore_lease).then_some(lease),
            with_previous: prev_kv,
        }),
    }
}

fn comparison(request: &Compare) -> Result<Comparison, EtcdError> {
    let relation = match request.result.try_into().map_err(EtcdError::malformed)? {
        compare::Relation::Equal => Relation::Equal,
        compare::Relation::NotEqual => Relation::NotEqual,
        compare::Relation::Greater => Relation::Greater,
        compare::Relation::Less => Relation::Less,
    };
    let operand = match request.target.try_into().map_err(EtcdError::malformed)? {
        compare::Target::Version => Operand::Version(request.version),
        compare::Target::Create => Operand::Created(request.create_revision),
        compare::Target::Mod => Operand::Modified(request.mod_revision),
        compare::Target::Value => Operand::Value(request.value.clone()),
        compare::Target::Lease => Operand::Lease(request.lease),
    };
    Ok(Comparison { keys: keys_of(&request.key, &request.range_end)?, relation, operand })
}

/// Only one branch runs, so the two may write the same keys.
fn writes_of_either_branch(txn: &TxnRequest) -> Result<Writes, EtcdError> {
    let (mut writes, mut other) = (writes_of(&txn.success)?, writes_of(&txn.failure)?);
    writes.puts.append(&mut other.puts);
    writes.deletions.append(&mut other.deletions);
    Ok(writes)
}

/// No key may be put twice, or both put and deleted. etcd does not check two kinds of deletion: an
/// open-ended range, and one in a nested transaction that comes after the put's.
fn writes_of(branch: &[RequestOp]) -> Result<Writes, EtcdError> {
    let (mut all, mut nested, mut puts) = (Writes::default(), Vec::new(), Vec::new());
    for request in branch.iter().filter_map(|operation| operation.request.as_ref()) {
        match request {
            Request::RequestRange(_) => {}
            Request::RequestPut(put) => {
                puts.push(Writes { puts: [put.key.clone()].into(), deletions: Vec::new() })
            }
            Request::RequestDeleteRange(delete) => {
                let keys = Some(keys_of(&delete.key, &delete.range_end)?);
                all.deletions.extend(keys.filter(|keys| !matches!(keys, KeySelector::From(_))));
            }
            Request::RequestTxn(txn) => nested.push(writes_of_either_branch(txn)?),
        }
    }
    for more in nested.into_iter().chain(puts) {
        if !all.puts.is_disjoint(&more.puts) || more.is_deleted_by(&all) {
            return Err(EtcdError::DUPLICATE_KEY);
        }
        all.puts.extend(more.puts);
        all.deletions.extend(more.deletions);
    }
    Ok(all)
}

impl Writes {
    fn is_deleted_by(&self, other: &Self) -> bool {
        other.deletions.iter().any(|keys| {
            let first = self.puts.range(keys.start().clone()..).next();
            first.is_some_and(|put| keys.contains(put))
        })
    }
}
