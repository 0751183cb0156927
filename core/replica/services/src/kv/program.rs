//! Running a program: its tests first, then all that could refuse it, and then its steps.

use std::cmp::Ordering;

use bytes::Bytes;
use troika_operations::kv::{
    Action, Comparison, Effect, Found, KEY_BYTES_MAX, Keys, Operand, Position, Program, Refusal,
    Relation, Rest, Step, Wanted,
};
use troika_operations::site::Access;

use super::compaction;
use super::rights::Rights;
use super::scan::{REPLY_BUDGET, Walk, scan};
use super::space::{Space, Version};

/// All other requests wait for a program, so it may do only so much. Reading a byte counts as 1.
struct Effort(usize);

impl Effort {
    const MAX: Self = Self(1 << 28);
    const VISIT: usize = 128;
    const COPIED_BYTE: usize = 4;

    fn spend(&mut self, cost: usize) -> Result<(), Refusal> {
        self.0 = self.0.checked_sub(cost).ok_or(Refusal::TooCostly)?;
        Ok(())
    }
}

pub fn run(space: &mut Space, rights: &Rights, program: Program) -> Result<Vec<Effect>, Refusal> {
    program.iter().try_for_each(|step| authorize(rights, &step.action))?;
    if let [Step { action: Action::Read { keys, revision, .. }, .. }] = &program[..] {
        // Any write can make a future revision real.
        let is_future = revision.is_some_and(|revision| revision > space.head.revision);
        space.shelf.depend_on(&if is_future { Keys::From(Bytes::new()) } else { keys.clone() });
        space.shelf.depend_on_compaction();
    }
    let mut effort = Effort::MAX;
    let path = choose_path(space, program, &mut effort)?;
    path.iter().try_for_each(|(action, _)| check_put(space, rights, action))?;
    for (action, _) in &path {
        if let Action::Read { revision: Some(revision), .. } = action {
            compaction::check_readable(&space.head, *revision)?;
        }
    }
    let mut budget = REPLY_BUDGET;
    path.into_iter()
        .map(|(action, holds)| perform(space, action, holds, &mut budget, &mut effort))
        .collect()
}

/// Also for the branches that are not taken, so a refusal says nothing about the data.
fn authorize(rights: &Rights, action: &Action) -> Result<(), Refusal> {
    match action {
        Action::Test(all) => all.iter().try_for_each(|one| rights.require(Access::Read, &one.keys)),
        Action::Read { keys, .. } => rights.require(Access::Read, keys),
        Action::Put { key, .. } if key.is_empty() || key.len() > KEY_BYTES_MAX => {
            Err(Refusal::Malformed)
        }
        Action::Put { key, .. } => rights.require(Access::Write, &Keys::One(key.clone())),
        Action::Delete { keys, .. } => rights.require(Access::Write, keys),
    }
}

/// The steps that run, each test with its outcome.
fn choose_path(
    space: &mut Space,
    program: Program,
    effort: &mut Effort,
) -> Result<Vec<(Action, bool)>, Refusal> {
    let (mut outcomes, mut path) = (Vec::with_capacity(program.len()), Vec::new());
    for Step { guard, action } in program {
        let runs = guard.is_none_or(|(test, so)| outcomes.get(test as usize) == Some(&Some(so)));
        let outcome = match &action {
            Action::Test(all) if runs => Some(
                all.iter()
                    .try_fold(true, |so_far, one| Ok(so_far && holds(space, one, effort)?))?,
            ),
            _ => None,
        };
        outcomes.push(outcome);
        path.extend(runs.then(|| (action, outcome == Some(true))));
    }
    Ok(path)
}

fn holds(space: &mut Space, comparison: &Comparison, effort: &mut Effort) -> Result<bool, Refusal> {
    let (mut walk, mut is_empty) = (Walk::new(&comparison.keys, &Bytes::new()), true);
    let is_of_values = matches!(comparison.operand, Operand::Value(_));
    while let Some((key, version)) = walk.next(space) {
        let value = if is_of_values { space.value(&version) } else { Bytes::new() };
        effort.spend(Effort::VISIT + key.len() + value.len())?;
        if version.exists() && !holds_for(comparison, &version, &value) {
            return Ok(false);
        }
        is_empty &= !version.exists();
    }
    Ok(!is_empty || (!is_of_values && holds_for(comparison, &Version::default(), &[])))
}

fn holds_for(
    Comparison { relation, operand, .. }: &Comparison,
    version: &Version,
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

fn check_put(space: &mut Space, rights: &Rights, action: &Action) -> Result<(), Refusal> {
    let Action::Put { key, value, lease, .. } = action else { return Ok(()) };
    if value.is_none() || lease.is_none() {
        space.current(key).ok_or(Refusal::NoSuchKey)?;
    }
    match lease {
        None | Some(0) => Ok(()),
        Some(lease) => space.leases.require(&space.shelf, rights, Access::Write, *lease),
    }
}

fn perform(
    space: &mut Space,
    action: Action,
    holds: bool,
    budget: &mut usize,
    effort: &mut Effort,
) -> Result<Effect, Refusal> {
    let (before, mut deleted) = (space.now, 0);
    let mut previous = |space: &mut Space, keys: &Keys, is_wanted: bool| match is_wanted {
        true => scan(space, keys, Rest::from_start(before, Wanted::ALL), budget),
        false => Found::default(),
    };
    let found = match action {
        Action::Test(_) => return Ok(Effect::Tested(holds)),
        Action::Read { keys, revision, wanted } => {
            let at = revision.map_or(before, Position::end_of);
            scan(space, &keys, Rest::from_start(at, wanted), budget)
        }
        Action::Put { key, value, lease, with_previous } => {
            let found = previous(space, &Keys::One(key.clone()), with_previous);
            let old = space.current(&key);
            let value = value.or_else(|| old.map(|old| space.value(&old)));
            let (value, lease) =
                value.zip(lease.or(old.map(|old| old.lease))).ok_or(Refusal::NoSuchKey)?;
            effort.spend(Effort::COPIED_BYTE * value.len())?;
            space.put(key, value, lease);
            found
        }
        Action::Delete { keys, with_previous } => {
            let found = previous(space, &keys, with_previous);
            let mut walk = Walk::new(&keys, &Bytes::new());
            while let Some((key, version)) = walk.next(space) {
                effort.spend(Effort::VISIT + key.len())?;
                if version.exists() {
                    space.delete(key);
                    deleted += 1;
                }
            }
            found
        }
    };
    Ok(Effect::Accessed { revision: space.head.revision, deleted, found })
}
