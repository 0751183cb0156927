//! Validates a request of etcd's API as etcd does, and compiles it to a flat program.

use std::collections::BTreeSet;

use bytes::Bytes;
use troika_etcd_proto::range_request::{SortOrder, SortTarget};
use troika_etcd_proto::request_op::Request;
use troika_etcd_proto::{Compare, PutRequest, RangeRequest, RequestOp, TxnRequest, compare};
use troika_operations::kv::{
    Comparison, KEY_BYTES_MAX, KeySelector, KvAction, KvError, KvProgram, KvStep, Operand,
    ReadOptions, Relation, TXN_PARTS_MAX,
};

use crate::ensure;
use crate::kv::Result;

const OPERATIONS_MAX: usize = 128;

#[derive(Default)]
struct Writes {
    puts: BTreeSet<Bytes>,
    deletions: Vec<KeySelector>,
}

pub fn compile(request: &Request) -> Result<KvProgram> {
    let mut program = KvProgram::new();
    add(&mut program, None, request, OPERATIONS_MAX)?;
    let comparisons = program
        .iter()
        .map(|step| if let KvAction::Test(all) = &step.action { all.len() } else { 0 });
    let parts = program.len() + comparisons.sum::<usize>();
    ensure(parts <= TXN_PARTS_MAX, KvError::TooManyOperations)?;
    if let Request::RequestTxn(txn) = request {
        writes_of_either_branch(txn)?;
    }
    Ok(program)
}

fn add(
    program: &mut KvProgram,
    guard: Option<(u32, bool)>,
    request: &Request,
    operations_max: usize,
) -> Result<()> {
    let action = match request {
        Request::RequestRange(request) => range(request)?,
        Request::RequestPut(request) => put(request)?,
        Request::RequestDeleteRange(delete) => KvAction::Delete {
            keys: KeySelector::from_etcd(&delete.key, &delete.range_end)?,
            with_previous: delete.prev_kv,
        },
        Request::RequestTxn(TxnRequest { compare, success, failure }) => {
            let operations = compare.len().max(success.len()).max(failure.len());
            let left = operations_max.checked_sub(operations).ok_or(KvError::TooManyOperations)?;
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

/// A filter, or any order but that of the keys, needs the whole range.
fn range(request: &RangeRequest) -> Result<KvAction> {
    SortOrder::try_from(request.sort_order).or(Err(KvError::InvalidSort))?;
    SortTarget::try_from(request.sort_target).or(Err(KvError::InvalidSort))?;
    let is_in_key_order = match request.sort_order() {
        // Given a target but no order, etcd sorts only the first keys.
        SortOrder::None => true,
        SortOrder::Ascend => request.sort_target() == SortTarget::Key,
        SortOrder::Descend => false,
    };
    let filters = [
        request.min_mod_revision,
        request.max_mod_revision,
        request.min_create_revision,
        request.max_create_revision,
    ];
    let items = match request.limit {
        _ if request.count_only => 0,
        limit @ 1.. if is_in_key_order && filters == [0; 4] => limit as u64 + 1,
        _ => u64::MAX,
    };
    let values = !request.keys_only || request.sort_target() == SortTarget::Value;
    Ok(KvAction::Read {
        keys: KeySelector::from_etcd(&request.key, &request.range_end)?,
        revision: u64::try_from(request.revision).ok().filter(|revision| *revision > 0),
        options: ReadOptions { items, values },
    })
}

fn put(request: &PutRequest) -> Result<KvAction> {
    let PutRequest { key, value, lease, prev_kv, ignore_value, ignore_lease } = request.clone();
    ensure(!key.is_empty(), KvError::EmptyKey)?;
    ensure(key.len() <= KEY_BYTES_MAX, KvError::LongKey)?;
    ensure(!ignore_value || value.is_empty(), KvError::ValueProvided)?;
    ensure(!ignore_lease || lease == 0, KvError::LeaseProvided)?;
    let (value, lease) = ((!ignore_value).then_some(value), (!ignore_lease).then_some(lease));
    Ok(KvAction::Put { key, value, lease, with_previous: prev_kv })
}

fn comparison(request: &Compare) -> Result<Comparison> {
    let relation = match request.result.try_into().or(Err(KvError::InvalidComparison))? {
        compare::Relation::Equal => Relation::Equal,
        compare::Relation::NotEqual => Relation::NotEqual,
        compare::Relation::Greater => Relation::Greater,
        compare::Relation::Less => Relation::Less,
    };
    let operand = match request.target.try_into().or(Err(KvError::InvalidComparison))? {
        compare::Target::Version => Operand::Version(request.version),
        compare::Target::Create => Operand::Created(request.create_revision),
        compare::Target::Mod => Operand::Modified(request.mod_revision),
        compare::Target::Value => Operand::Value(request.value.clone()),
        compare::Target::Lease => Operand::Lease(request.lease),
    };
    let keys = KeySelector::from_etcd(&request.key, &request.range_end)?;
    Ok(Comparison { keys, relation, operand })
}

/// Only one branch runs, so the two may write the same keys.
fn writes_of_either_branch(txn: &TxnRequest) -> Result<Writes> {
    let (mut writes, mut other) = (writes_of(&txn.success)?, writes_of(&txn.failure)?);
    writes.puts.append(&mut other.puts);
    writes.deletions.append(&mut other.deletions);
    Ok(writes)
}

/// No key may be put twice, or both put and deleted. etcd does not check two kinds of deletion: an
/// open-ended range, and one in a nested transaction that comes after the put's.
fn writes_of(branch: &[RequestOp]) -> Result<Writes> {
    let (mut all, mut nested, mut puts) = (Writes::default(), Vec::new(), Vec::new());
    for request in branch.iter().filter_map(|operation| operation.request.as_ref()) {
        match request {
            Request::RequestRange(_) => {}
            Request::RequestPut(put) => puts.push(put.key.clone()),
            Request::RequestDeleteRange(delete) => {
                let keys = Some(KeySelector::from_etcd(&delete.key, &delete.range_end)?);
                all.deletions.extend(keys.filter(|keys| !matches!(keys, KeySelector::From(_))));
            }
            Request::RequestTxn(txn) => nested.push(writes_of_either_branch(txn)?),
        }
    }
    let (count, puts) =
        (puts.len(), Writes { puts: puts.into_iter().collect(), deletions: Vec::new() });
    ensure(puts.puts.len() == count, KvError::DuplicateKey)?;
    for mut more in nested.into_iter().chain([puts]) {
        let is_duplicate = !all.puts.is_disjoint(&more.puts) || more.is_deleted_by(&all);
        ensure(!is_duplicate, KvError::DuplicateKey)?;
        // The smaller set moves into the larger one.
        if all.puts.len() < more.puts.len() {
            std::mem::swap(&mut all.puts, &mut more.puts);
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
