//! Whether a history of transactions is strictly serializable.
//!
//! Each that commits is told a revision, which claims its place in a serial order. The claim is
//! not believed: all are run again in that order, on a plain map, and must find what they found.

use std::collections::BTreeMap;

use bytes::Bytes;
use troika_operations::kv::Revision;
use troika_operations::txn::{Finding, Step};

use super::Violation;

type Contents = BTreeMap<Bytes, Bytes>;

/// A transaction, or an ordinary read or write. One that writes has a put.
#[derive(Clone, Debug, Default)]
pub struct Deal {
    pub steps: Vec<(Step, Finding)>,
    pub invoked: u64,
    /// Its revision, and when its client learnt of it.
    pub committed: Option<(Revision, u64)>,
}

impl Deal {
    fn writes(&self) -> bool {
        self.steps.iter().any(|(_, finding)| *finding == Finding::Written)
    }

    /// A reader comes after the writer of its revision.
    fn place(&self) -> Option<(Revision, bool)> {
        self.committed.map(|(revision, _)| (revision, !self.writes()))
    }

    /// What it leaves behind, if it would find there what it has found.
    fn run_on(&self, before: &Contents) -> Option<Contents> {
        let mut contents = before.clone();
        for (step, finding) in &self.steps {
            let expected = match step {
                Step::Get { key, .. } => Finding::Value(contents.get(key).cloned()),
                Step::Range { keys, limit, .. } => {
                    let within = contents.clone().into_iter().filter(|(key, _)| keys.contains(key));
                    let entries: Vec<_> = within.take(*limit as usize).collect();
                    let after = entries.get(*limit as usize - 1).map(|(key, _)| key.clone());
                    Finding::Page { entries, after }
                }
                Step::Put { key, value } => {
                    contents.insert(key.clone(), value.clone());
                    Finding::Written
                }
                Step::Delete { key } => {
                    contents.remove(key);
                    Finding::Written
                }
            };
            (expected == *finding).then_some(())?;
        }
        Some(contents)
    }
}

/// The history must have every commit.
pub fn check_serializable(history: &[Deal]) -> Result<(), Violation> {
    let fail = |detail| Err(Violation::new("strict serializability", detail));
    let mut serial: Vec<&Deal> = history.iter().filter(|deal| deal.committed.is_some()).collect();
    // Readers of one revision may come in any order, so they go by their beginning.
    serial.sort_by_key(|deal| (deal.place(), deal.invoked));
    // The empty store is at revision 1.
    let (mut states, mut latest_invoked) = (vec![Contents::new()], 0);
    for deal in serial {
        let (revision, returned) = deal.committed.unwrap_or_default();
        if revision != states.len() as u64 + u64::from(deal.writes()) {
            return fail(format!("after revision {} comes {deal:?}", states.len()));
        }
        let before = states.last().cloned().unwrap_or_default();
        let Some(after) = deal.run_on(&before) else {
            return fail(format!("{deal:?} cannot have run on {before:?}"));
        };
        if returned < latest_invoked {
            return fail(format!("{deal:?} is ordered after one that began later"));
        }
        states.extend(deal.writes().then_some(after));
        latest_invoked = latest_invoked.max(deal.invoked);
    }
    let mut aborted = history.iter().filter(|deal| deal.committed.is_none());
    match aborted.find(|deal| states.iter().all(|state| deal.run_on(state).is_none())) {
        Some(deal) => fail(format!("{deal:?} saw what was never true at once")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use troika_operations::kv::Keys;

    use super::*;

    fn get(key: &'static str, value: Option<&'static str>) -> (Step, Finding) {
        (Step::Get { key: key.into(), for_update: false }, Finding::Value(value.map(Bytes::from)))
    }

    fn put(key: &'static str) -> (Step, Finding) {
        (Step::Put { key: key.into(), value: "1".into() }, Finding::Written)
    }

    fn nothing_at_all() -> (Step, Finding) {
        let range = Step::Range { keys: Keys::From("".into()), limit: 9, for_update: false };
        (range, Finding::Page { entries: Vec::new(), after: None })
    }

    fn deal(
        steps: &[(Step, Finding)],
        revision: Revision,
        (invoked, returned): (u64, u64),
    ) -> Deal {
        Deal {
            steps: steps.into(),
            invoked,
            committed: (revision > 0).then_some((revision, returned)),
        }
    }

    #[test]
    fn accepts_an_old_snapshot_that_overlaps_the_write() {
        let history = [
            deal(&[put("a"), get("a", Some("1"))], 2, (1, 4)),
            deal(&[get("a", Some("1"))], 2, (7, 8)),
            deal(&[get("a", Some("1"))], 2, (5, 6)),
            deal(&[get("a", None)], 1, (2, 9)),
            deal(&[nothing_at_all(), put("b")], 0, (3, 9)),
        ];
        assert_eq!(check_serializable(&history), Ok(()));
    }

    #[test]
    fn refuses_skew_phantoms_stale_and_torn_reads_and_unexplained_revisions() {
        let all = (1, 9);
        let histories = [
            vec![
                deal(&[get("a", None), put("b")], 2, all),
                deal(&[get("b", None), put("a")], 3, all),
            ],
            vec![deal(&[put("b")], 2, all), deal(&[nothing_at_all(), put("a")], 3, all)],
            vec![deal(&[put("a")], 2, (1, 2)), deal(&[get("a", None)], 1, (3, 4))],
            vec![deal(&[put("a")], 3, (1, 2)), deal(&[put("b")], 2, (3, 4))],
            vec![
                deal(&[put("a"), put("b")], 2, all),
                deal(&[get("a", None), get("b", Some("1"))], 0, all),
            ],
            vec![deal(&[put("a")], 3, all)],
        ];
        for history in histories {
            assert!(check_serializable(&history).is_err(), "{history:?}");
        }
    }
}
