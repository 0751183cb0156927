//! Runs a program: first its comparisons, then every check that could reject it, then its steps.

use std::cmp::Ordering;

use bytes::Bytes;
use troika_operations::auth::Access;
use troika_operations::kv::{
    Comparison, HistoryPosition, KEY_BYTES_MAX, KeySelector, KvAction, KvError, KvProgram, KvStep,
    KvStepResult, Operand, RangeResult, ReadOptions, Relation, ScanCursor,
};

use super::compaction;
use super::mvcc::KeyVersion;
use super::scan::{IndexIter, REPLY_BUDGET, scan};
use crate::kv::mvcc::MvccStore;
use crate::kv::permissions::KeyPermissions;
use crate::storage::Key;

/// Bounds a program's work, because it blocks all other requests. Reading a byte costs 1.
struct CostBudget(usize);

impl CostBudget {
    const MAX: Self = Self(1 << 28);
    const VISIT: usize = 128;
    const COPIED_BYTE: usize = 4;

    fn spend(&mut self, cost: usize) -> Result<(), KvError> {
        self.0 = self.0.checked_sub(cost).ok_or(KvError::TooCostly)?;
        Ok(())
    }
}

pub fn run(
    mvcc: &mut MvccStore,
    permissions: &KeyPermissions,
    program: KvProgram,
) -> Result<Vec<KvStepResult>, KvError> {
    program.iter().try_for_each(|step| authorize(permissions, &step.action))?;
    if let [KvStep { action: KvAction::Read { keys, revision, .. }, .. }] = &program[..] {
        // Any write can make a future revision readable.
        let is_future = revision.is_some_and(|revision| revision > mvcc.head.revision);
        mvcc.batch.depend_on_entries(&if is_future {
            KeySelector::From(Bytes::new())
        } else {
            keys.clone()
        });
        mvcc.batch.depend_on(Key::KvCompaction);
    }
    let mut cost_budget = CostBudget::MAX;
    let path = choose_path(mvcc, program, &mut cost_budget)?;
    path.iter().try_for_each(|(action, _)| check_put(mvcc, permissions, action))?;
    for (action, _) in &path {
        if let KvAction::Read { revision: Some(revision), .. } = action {
            compaction::check_readable(&mvcc.head, *revision)?;
        }
    }
    let mut budget = REPLY_BUDGET;
    path.into_iter()
        .map(|(action, holds)| execute_action(mvcc, action, holds, &mut budget, &mut cost_budget))
        .collect()
}

/// Branches that are not taken are checked too, so that an error reveals nothing about the data.
fn authorize(permissions: &KeyPermissions, action: &KvAction) -> Result<(), KvError> {
    match action {
        KvAction::Test(all) => {
            all.iter().try_for_each(|one| permissions.require(Access::Read, &one.keys))
        }
        KvAction::Read { keys, .. } => permissions.require(Access::Read, keys),
        KvAction::Put { key, .. } if key.is_empty() || key.len() > KEY_BYTES_MAX => {
            Err(KvError::Malformed)
        }
        KvAction::Put { key, .. } => {
            permissions.require(Access::Write, &KeySelector::One(key.clone()))
        }
        KvAction::Delete { keys, .. } => permissions.require(Access::Write, keys),
    }
}

/// The steps that run, each test with its outcome.
fn choose_path(
    mvcc: &mut MvccStore,
    program: KvProgram,
    cost_budget: &mut CostBudget,
) -> Result<Vec<(KvAction, bool)>, KvError> {
    let (mut outcomes, mut path) = (Vec::with_capacity(program.len()), Vec::new());
    for KvStep { guard, action } in program {
        let runs = guard.is_none_or(|(test, so)| outcomes.get(test as usize) == Some(&Some(so)));
        let outcome = match &action {
            KvAction::Test(all) if runs => Some(
                all.iter()
                    .try_fold(true, |so_far, one| Ok(so_far && holds(mvcc, one, cost_budget)?))?,
            ),
            _ => None,
        };
        outcomes.push(outcome);
        path.extend(runs.then(|| (action, outcome == Some(true))));
    }
    Ok(path)
}

fn holds(
    mvcc: &mut MvccStore,
    comparison: &Comparison,
    cost_budget: &mut CostBudget,
) -> Result<bool, KvError> {
    let (mut walk, mut is_empty) = (IndexIter::new(&comparison.keys, &Bytes::new()), true);
    let is_of_values = matches!(comparison.operand, Operand::Value(_));
    while let Some((key, version)) = walk.next(mvcc) {
        let value = if is_of_values { mvcc.value(&version) } else { Bytes::new() };
        cost_budget.spend(CostBudget::VISIT + key.len() + value.len())?;
        if version.exists() && !holds_for(comparison, &version, &value) {
            return Ok(false);
        }
        is_empty &= !version.exists();
    }
    Ok(!is_empty || (!is_of_values && holds_for(comparison, &KeyVersion::default(), &[])))
}

fn holds_for(
    Comparison { relation, operand, .. }: &Comparison,
    version: &KeyVersion,
    value: &[u8],
) -> bool {
    let number = |own: u64, other: &i64| i128::from(own).cmp(&i128::from(*other));
    let ordering = match operand {
        Operand::Version(other) => number(version.number, other),
        Operand::Created(other) => number(version.created, other),
        Operand::Modified(other) => number(version.position.revision, other),
        Operand::Lease(other) => version.lease.cmp(other),
        Operand::Value(other) => value.cmp(other),
    };
    match relation {
        Relation::Equal => ordering == Ordering::Equal,
        Relation::NotEqual => ordering != Ordering::Equal,
        Relation::Greater => ordering == Ordering::Greater,
        Relation::Less => ordering == Ordering::Less,
    }
}

fn check_put(
    mvcc: &mut MvccStore,
    permissions: &KeyPermissions,
    action: &KvAction,
) -> Result<(), KvError> {
    let KvAction::Put { key, value, lease, .. } = action else { return Ok(()) };
    if value.is_none() || lease.is_none() {
        mvcc.current(key).ok_or(KvError::NoSuchKey)?;
    }
    match lease {
        None | Some(0) => Ok(()),
        Some(lease) => mvcc.leases.authorize(&mvcc.batch, permissions, Access::Write, *lease),
    }
}

fn execute_action(
    mvcc: &mut MvccStore,
    action: KvAction,
    holds: bool,
    budget: &mut usize,
    cost_budget: &mut CostBudget,
) -> Result<KvStepResult, KvError> {
    let (before, mut deleted) = (mvcc.now, 0);
    let mut previous = |mvcc: &mut MvccStore, keys: &KeySelector, is_wanted: bool| match is_wanted {
        true => scan(mvcc, keys, ScanCursor::from_start(before, ReadOptions::ALL), budget),
        false => RangeResult::default(),
    };
    let found = match action {
        KvAction::Test(_) => return Ok(KvStepResult::Tested(holds)),
        KvAction::Read { keys, revision, options } => {
            let at = revision.map_or(before, HistoryPosition::end_of);
            scan(mvcc, &keys, ScanCursor::from_start(at, options), budget)
        }
        KvAction::Put { key, value, lease, with_previous } => {
            let found = previous(mvcc, &KeySelector::One(key.clone()), with_previous);
            let old = mvcc.current(&key);
            let value = value.or_else(|| old.map(|old| mvcc.value(&old)));
            let (value, lease) =
                value.zip(lease.or(old.map(|old| old.lease))).ok_or(KvError::NoSuchKey)?;
            cost_budget.spend(CostBudget::COPIED_BYTE * value.len())?;
            mvcc.put(key, value, lease);
            found
        }
        KvAction::Delete { keys, with_previous } => {
            let found = previous(mvcc, &keys, with_previous);
            let mut walk = IndexIter::new(&keys, &Bytes::new());
            while let Some((key, version)) = walk.next(mvcc) {
                cost_budget.spend(CostBudget::VISIT + key.len())?;
                if version.exists() {
                    mvcc.delete(key);
                    deleted += 1;
                }
            }
            found
        }
    };
    Ok(KvStepResult::Accessed { revision: mvcc.head.revision, deleted, found })
}
