//! A program is a request of etcd's API, flattened into a list of steps that may depend on earlier
//! comparisons. This authorizes one, evaluates its comparisons, checks the chosen steps and runs
//! them. A later rejection, for the budget, the quota or a lock, rolls them back.

use std::cell::Cell;

use bytes::Bytes;
use troika_operations::auth::Access;
use troika_operations::kv::{
    Comparison, HistoryPosition, KEY_BYTES_MAX, KeySelector, KvAction, KvError, KvProgram, KvStep,
    KvStepResult, Operand, RangeResult, ReadOptions, Relation, ScanCursor,
};
use troika_wire::codec::decode;

use super::deletions::{LEVEL_3_COST_MAX, Target};
use super::leases;
use super::mvcc::{KeyVersion, MvccStore};
use super::permissions::KeyPermissions;
use super::scan::{REPLY_BUDGET, scan};
use super::{Result, check_quota, compaction};
use crate::ensure;
use crate::storage::{Key, KeySpan};

struct Interpreter<'a, 'batch, 'state> {
    mvcc: &'a mut MvccStore<'batch, 'state>,
    permissions: &'a KeyPermissions,
    reply_budget: usize,
    /// See [`Self::check_budget`].
    level_3_cost: Cell<u64>,
}

/// A full store still accepts deletions, or it could never be emptied.
pub fn run(
    mvcc: &mut MvccStore,
    permissions: &KeyPermissions,
    program: KvProgram,
) -> Result<Vec<KvStepResult>> {
    program.iter().try_for_each(|step| authorize(permissions, &step.action))?;
    if let [KvStep { action: KvAction::Read { keys, revision, .. }, .. }] = &program[..] {
        // Any write can make a future revision readable.
        let is_future = revision.is_some_and(|revision| revision > mvcc.head.revision);
        let all = KeySelector::From(Bytes::new());
        mvcc.depend_on_keys(if is_future { &all } else { keys });
        mvcc.batch.depend_on(Key::KvCompaction);
    }
    let may_put = program.iter().any(|step| matches!(step.action, KvAction::Put { .. }));
    let results =
        Interpreter { mvcc, permissions, reply_budget: REPLY_BUDGET, level_3_cost: Cell::new(0) }
            .run(program)?;
    if mvcc.head != mvcc.stored_head && may_put {
        check_quota(mvcc)?;
    }
    Ok(results)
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

    /// Release 0.1.0 limited a request by the bytes that it touched, with a written byte counted
    /// four times. Its log must replay with the same results, so callers pass that count too.
    fn check_budget(&self, level_3_cost: usize) -> Result<()> {
        self.level_3_cost.update(|cost| cost + level_3_cost as u64);
        let has_budget = match self.mvcc.batch.is_level_3() {
            true => self.level_3_cost.get() <= LEVEL_3_COST_MAX,
            false => self.mvcc.batch.transaction.has_budget(),
        };
        ensure(has_budget, KvError::TooCostly)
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
        let (mvcc, keys, mut is_empty) = (&*self.mvcc, &comparison.keys, true);
        let is_of_values = matches!(comparison.operand, Operand::Value(_));
        self.check_budget(0)?;
        let mut test = |key: &[u8], latest: Option<KeyVersion>| {
            let version = latest.filter(|latest| mvcc.deletion_of(key, latest).is_none());
            let value = version.filter(|_| is_of_values).map(|it| mvcc.value(&it));
            let value = value.as_deref().unwrap_or_default();
            // The keys of a large deletion take time too, but only until they are in the history.
            self.check_budget(128 + key.len() + value.len())
                .or_else(|error| mvcc.check_settled(&Target::Keys(keys.clone())).and(Err(error)))?;
            is_empty &= version.is_none();
            Ok(version.is_none_or(|version| holds_for(comparison, &version, value)))
        };
        let outcome = if let KeySelector::One(key) = keys {
            test(key, mvcc.latest(key))
        } else {
            let mut rows = mvcc.batch.range(&KeySpan::of(keys, |key| Key::Latest(key)));
            let next = || rows.next_with(|key, stored| test(key, decode(stored).ok()));
            std::iter::from_fn(next).find(|outcome| *outcome != Ok(true)).unwrap_or(Ok(true))
        };
        Ok(outcome?
            && (!is_empty || (!is_of_values && holds_for(comparison, &KeyVersion::default(), &[]))))
    }

    fn check_put(&mut self, action: &KvAction) -> Result<()> {
        let KvAction::Put { key, value, lease, .. } = action else { return Ok(()) };
        if value.is_none() || lease.is_none() {
            self.mvcc.current(key).ok_or(KvError::NoSuchKey)?;
        }
        let Some(lease) = lease.filter(|lease| *lease != 0) else { return Ok(()) };
        leases::authorize(&self.mvcc.batch, self.permissions, Access::Write, lease)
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
            let old =
                (value.is_none() || lease.is_none()).then(|| self.mvcc.current(&key)).flatten();
            let value = value.or_else(|| old.map(|old| self.mvcc.value(&old)));
            let lease = lease.or(old.map(|old| old.lease));
            let (value, lease) = value.zip(lease).ok_or(KvError::NoSuchKey)?;
            self.check_budget(4 * value.len())?;
            self.mvcc.put(key, value, lease);
        } else if let KvAction::Delete { keys, .. } = action {
            self.check_budget(0)?;
            let plan = self.mvcc.plan_deletion(Target::Keys(keys))?;
            deleted = self.mvcc.apply_deletion(plan);
        }
        Ok(KvStepResult::Accessed { revision: self.mvcc.head.revision, deleted, found })
    }
}
