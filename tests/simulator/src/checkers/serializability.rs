//! Checks that a history of transactions is strictly serializable.
//!
//! Each committed transaction receives a revision, which gives its position in a serial order. The
//! checker replays all transactions in that order on a plain map, and requires the same results.

use std::collections::BTreeMap;

use bytes::Bytes;
use troika_operations::kv::Revision;
use troika_operations::txn::{TxnStep, TxnStepResult};

use super::Violation;

type Contents = BTreeMap<Bytes, Bytes>;

/// A transaction, or an ordinary read or write. Every writing transaction includes a put.
#[derive(Clone, Debug, Default)]
pub struct ObservedTxn {
    pub steps: Vec<(TxnStep, TxnStepResult)>,
    pub invoked: u64,
    /// The commit revision, and the time when the client received it.
    pub committed: Option<(Revision, u64)>,
}

impl ObservedTxn {
    fn writes(&self) -> bool {
        self.steps.iter().any(|(_, result)| *result == TxnStepResult::Written)
    }

    /// A read-only transaction is ordered after the writer of its revision.
    fn serial_position(&self) -> Option<(Revision, bool)> {
        self.committed.map(|(revision, _)| (revision, !self.writes()))
    }

    /// Returns the resulting state, or `None` if replaying on `before` gives different results.
    fn replay(&self, before: &Contents) -> Option<Contents> {
        let mut contents = before.clone();
        for (step, result) in &self.steps {
            let expected = match step {
                TxnStep::Get { key, .. } => TxnStepResult::Value(contents.get(key).cloned()),
                TxnStep::Range { keys, limit, .. } => {
                    let within = contents.clone().into_iter().filter(|(key, _)| keys.contains(key));
                    let entries: Vec<_> = within.take(*limit as usize).collect();
                    let after = entries.get(*limit as usize - 1).map(|(key, _)| key.clone());
                    TxnStepResult::Page { entries, after }
                }
                TxnStep::Put { key, value } => {
                    contents.insert(key.clone(), value.clone());
                    TxnStepResult::Written
                }
                TxnStep::Delete { key } => {
                    contents.remove(key);
                    TxnStepResult::Written
                }
            };
            (expected == *result).then_some(())?;
        }
        Some(contents)
    }
}

/// The history must include every commit.
pub fn check_serializable(history: &[ObservedTxn]) -> Result<(), Violation> {
    let fail = |detail| Err(Violation::new("strict serializability", detail));
    let mut serial: Vec<&ObservedTxn> =
        history.iter().filter(|record| record.committed.is_some()).collect();
    // Readers of the same revision may be in any order, so sort them by invocation time.
    serial.sort_by_key(|record| (record.serial_position(), record.invoked));
    // The empty store is at revision 1.
    let (mut states, mut latest_invoked) = (vec![Contents::new()], 0);
    for record in serial {
        let (revision, returned) = record.committed.unwrap_or_default();
        if revision != states.len() as u64 + u64::from(record.writes()) {
            return fail(format!("after revision {} comes {record:?}", states.len()));
        }
        let before = states.last().cloned().unwrap_or_default();
        let Some(after) = record.replay(&before) else {
            return fail(format!("{record:?} cannot have run on {before:?}"));
        };
        if returned < latest_invoked {
            return fail(format!("{record:?} is ordered after one that began later"));
        }
        states.extend(record.writes().then_some(after));
        latest_invoked = latest_invoked.max(record.invoked);
    }
    let mut aborted = history.iter().filter(|record| record.committed.is_none());
    match aborted.find(|record| states.iter().all(|state| record.replay(state).is_none())) {
        Some(record) => fail(format!("{record:?} read a state that never existed")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use troika_operations::kv::KeySelector;

    use super::*;

    fn get(key: &'static str, value: Option<&'static str>) -> (TxnStep, TxnStepResult) {
        (
            TxnStep::Get { key: key.into(), for_update: false },
            TxnStepResult::Value(value.map(Bytes::from)),
        )
    }

    fn put(key: &'static str) -> (TxnStep, TxnStepResult) {
        (TxnStep::Put { key: key.into(), value: "1".into() }, TxnStepResult::Written)
    }

    fn empty_range() -> (TxnStep, TxnStepResult) {
        let range =
            TxnStep::Range { keys: KeySelector::From("".into()), limit: 9, for_update: false };
        (range, TxnStepResult::Page { entries: Vec::new(), after: None })
    }

    fn record(
        steps: &[(TxnStep, TxnStepResult)],
        revision: Revision,
        (invoked, returned): (u64, u64),
    ) -> ObservedTxn {
        ObservedTxn {
            steps: steps.into(),
            invoked,
            committed: (revision > 0).then_some((revision, returned)),
        }
    }

    #[test]
    fn accepts_an_old_snapshot_that_overlaps_the_write() {
        let history = [
            record(&[put("a"), get("a", Some("1"))], 2, (1, 4)),
            record(&[get("a", Some("1"))], 2, (7, 8)),
            record(&[get("a", Some("1"))], 2, (5, 6)),
            record(&[get("a", None)], 1, (2, 9)),
            record(&[empty_range(), put("b")], 0, (3, 9)),
        ];
        assert_eq!(check_serializable(&history), Ok(()));
    }

    #[test]
    fn rejects_skew_phantoms_stale_and_torn_reads_and_unexplained_revisions() {
        let all = (1, 9);
        let histories = [
            vec![
                record(&[get("a", None), put("b")], 2, all),
                record(&[get("b", None), put("a")], 3, all),
            ],
            vec![record(&[put("b")], 2, all), record(&[empty_range(), put("a")], 3, all)],
            vec![record(&[put("a")], 2, (1, 2)), record(&[get("a", None)], 1, (3, 4))],
            vec![record(&[put("a")], 3, (1, 2)), record(&[put("b")], 2, (3, 4))],
            vec![
                record(&[put("a"), put("b")], 2, all),
                record(&[get("a", None), get("b", Some("1"))], 0, all),
            ],
            vec![record(&[put("a")], 3, all)],
        ];
        for history in histories {
            assert!(check_serializable(&history).is_err(), "{history:?}");
        }
    }
}
