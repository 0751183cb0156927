//! A program is a request of etcd's API, flattened into a list of steps that may depend on earlier
//! comparisons. This runs one: first its comparisons, then every check that could reject it, then its steps.

use bytes::Bytes;
use troika_operations::auth::Access;
use troika_operations::kv::{
    Comparison, HistoryPosition, KEY_BYTES_MAX, KeySelector, KvAction, KvError, KvOutcome,
    KvProgram, KvStep, KvStepResult, Operand, RangeResult, ReadOptions, Relation, ScanCursor,
};

use super::mvcc::{KeyVersion, MvccStore};
use super::permissions::KeyPermissions;
use super::scan::{IndexIter, REPLY_BUDGET, scan};
use super::{Result, check_quota, compaction};
use crate::storage::Key;

/// Bounds a program's work, because it blocks all other requests. Reading a byte costs 1.
const COST_MAX: usize = 1 << 28;
const VISIT_COST: usize = 128;
const COPIED_BYTE_COST: usize = 4;

struct Interpreter<'a, 'batch, 'state> {
    mvcc: &'a mut MvccStore<'batch, 'state>,
    permissions: &'a KeyPermissions,
    cost_budget: usize,
    reply_budget: usize,
}

/// A full store still accepts deletions, or it could never be emptied.
pub fn run(
    mvcc: &mut MvccStore,
    permissions: &KeyPermissions,
    program: KvProgram,
) -> Result<KvOutcome> {
    program.iter().try_for_each(|step| authorize(permissions, &step.action))?;
    if let [KvStep { action: KvAction::Read { keys, revision, .. }, .. }] = &program[..] {
        // Any write can make a future revision readable.
        let is_future = revision.is_some_and(|revision| revision > mvcc.head.revision);
        let all = KeySelector::From(Bytes::new());
        mvcc.batch.depend_on_entries(if is_future { &all } else { keys });
        mvcc.batch.depend_on(Key::KvCompaction);
    }
    let may_put = program.iter().any(|step| matches!(step.action, KvAction::Put { .. }));
    let results =
        Interpreter { mvcc, permissions, cost_budget: COST_MAX, reply_budget: REPLY_BUDGET }
            .run(program)?;
    if mvcc.head != mvcc.stored_head {
        if may_put {
            check_quota(mvcc)?;
        }
        compaction::sweep(mvcc, compaction::SWEEP_BUDGET_PER_WRITE);
    }
    Ok(KvOutcome::Ran(results))
}

/// Branches that are not taken are checked too, so that an error reveals nothing about the data.
fn authorize(permissions: &KeyPermissions, action: &KvAction) -> Result<()> {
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

fn holds_for(comparison: &Comparison, version: &KeyVersion, value: &[u8]) -> bool {
    let number = |own: u64, other: &i64| i128::from(own).cmp(&i128::from(*other));
    let ordering = match &comparison.operand {
        Operand::Version(other) => number(version.number, other),
        Operand::Created(other) => number(version.created, other),
        Operand::Modified(other) => number(version.position.revision, other),
        Operand::Lease(other) => version.lease.cmp(other),
        Operand::Value(other) => value.cmp(other),
    };
    match comparison.relation {
        Relation::Equal => ordering.is_eq(),
        Relation::NotEqual => ordering.is_ne(),
        Relation::Greater => ordering.is_gt(),
        Relation::Less => ordering.is_lt(),
    }
}

impl Interpreter<'_, '_, '_> {
    fn run(mut self, program: KvProgram) -> Result<Vec<KvStepResult>> {
        let path = self.choose_path(program)?;
        path.iter().try_for_each(|(action, _)| self.check_put(action))?;
        for (action, _) in &path {
            if let KvAction::Read { revision: Some(revision), .. } = action {
                compaction::check_readable(&self.mvcc.head, *revision)?;
            }
        }
        path.into_iter().map(|(action, holds)| self.execute(action, holds)).collect()
    }

    fn spend(&mut self, cost: usize) -> Result<()> {
        self.cost_budget = self.cost_budget.checked_sub(cost).ok_or(KvError::TooCostly)?;
        Ok(())
    }

    /// The steps that run, each test with its outcome.
    fn choose_path(&mut self, program: KvProgram) -> Result<Vec<(KvAction, bool)>> {
        let (mut outcomes, mut path) = (Vec::with_capacity(program.len()), Vec::new());
        for KvStep { guard, action } in program {
            let runs = guard.is_none_or(|(test, expected)| {
                outcomes.get(test as usize) == Some(&Some(expected))
            });
            let outcome = match &action {
                KvAction::Test(all) if runs => {
                    Some(all.iter().try_fold(true, |so_far, one| Ok(so_far && self.holds(one)?))?)
                }
                _ => None,
            };
            outcomes.push(outcome);
            path.extend(runs.then(|| (action, outcome == Some(true))));
        }
        Ok(path)
    }

    fn holds(&mut self, comparison: &Comparison) -> Result<bool> {
        let (mut walk, mut is_empty) = (IndexIter::new(&comparison.keys, &Bytes::new()), true);
        let is_of_values = matches!(comparison.operand, Operand::Value(_));
        while let Some((key, version)) = walk.next(self.mvcc) {
            let value = if is_of_values { self.mvcc.value(&version) } else { Bytes::new() };
            self.spend(VISIT_COST + key.len() + value.len())?;
            if version.exists() && !holds_for(comparison, &version, &value) {
                return Ok(false);
            }
            is_empty &= !version.exists();
        }
        Ok(!is_empty || (!is_of_values && holds_for(comparison, &KeyVersion::default(), &[])))
    }

    fn check_put(&mut self, action: &KvAction) -> Result<()> {
        let KvAction::Put { key, value, lease, .. } = action else { return Ok(()) };
        if value.is_none() || lease.is_none() {
            self.mvcc.current(key).ok_or(KvError::NoSuchKey)?;
        }
        let Some(lease) = lease.filter(|lease| *lease != 0) else { return Ok(()) };
        self.mvcc.leases.authorize(&self.mvcc.batch, self.permissions, Access::Write, lease)
    }

    fn execute(&mut self, action: KvAction, holds: bool) -> Result<KvStepResult> {
        let (before, mut deleted) = (self.mvcc.next_position, 0);
        let mut read = |keys: &KeySelector, at, options| {
            scan(self.mvcc, keys, ScanCursor::from_start(at, options), &mut self.reply_budget)
        };
        let found = match &action {
            KvAction::Test(_) => return Ok(KvStepResult::Tested(holds)),
            KvAction::Read { keys, revision, options } => {
                read(keys, revision.map_or(before, HistoryPosition::end_of), *options)
            }
            KvAction::Put { key, with_previous: true, .. } => {
                read(&KeySelector::One(key.clone()), before, ReadOptions::ALL)
            }
            KvAction::Delete { keys, with_previous: true } => read(keys, before, ReadOptions::ALL),
            _ => RangeResult::default(),
        };
        if let KvAction::Put { key, value, lease, .. } = action {
            let old = self.mvcc.current(&key);
            let value = value.or_else(|| old.map(|old| self.mvcc.value(&old)));
            let lease = lease.or(old.map(|old| old.lease));
            let (value, lease) = value.zip(lease).ok_or(KvError::NoSuchKey)?;
            self.spend(COPIED_BYTE_COST * value.len())?;
            self.mvcc.put(key, value, lease);
        } else if let KvAction::Delete { keys, .. } = action {
            let mut walk = IndexIter::new(&keys, &Bytes::new());
            while let Some((key, version)) = walk.next(self.mvcc) {
                self.spend(VISIT_COST + key.len())?;
                if version.exists() {
                    self.mvcc.delete(key);
                    deleted += 1;
                }
            }
        }
        Ok(KvStepResult::Accessed { revision: self.mvcc.head.revision, deleted, found })
    }
}
