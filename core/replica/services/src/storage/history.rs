//! The releases of a site, or the versions of an app, that are kept for rollbacks.

use serde::{Deserialize, Serialize};

/// Includes the live entry.
const KEPT_MAX: usize = 5;

/// Oldest first.
#[derive(Serialize, Deserialize)]
pub struct DeployHistory<T>(Vec<HistoryEntry<T>>);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HistoryEntry<T> {
    pub number: u64,
    /// The entry that was live when this one was deployed. Following these links never reaches an
    /// entry that was rolled back.
    replaced: Option<u64>,
    pub item: T,
}

impl<T: Copy> DeployHistory<T> {
    pub fn starting_with(number: u64, item: T) -> Self {
        Self(vec![HistoryEntry { number, replaced: None, item }])
    }

    pub fn iter(&self) -> impl Iterator<Item = &HistoryEntry<T>> {
        self.0.iter()
    }

    pub fn get(&self, number: u64) -> Option<&HistoryEntry<T>> {
        self.iter().find(|one| one.number == number)
    }

    pub fn before(&self, number: u64) -> Option<&HistoryEntry<T>> {
        self.get(self.get(number)?.replaced?)
    }

    /// Returns the evicted entry. Entries that no rollback from the new one reaches are evicted
    /// first.
    pub fn push(&mut self, number: u64, item: T, live: u64) -> Option<HistoryEntry<T>> {
        self.0.push(HistoryEntry { number, replaced: Some(live), item });
        if self.0.len() <= KEPT_MAX {
            return None;
        }
        let rollback_chain =
            std::iter::successors(Some(number), |one| Some(self.before(*one)?.number));
        let rollback_chain: Vec<u64> = rollback_chain.collect();
        let off_chain = self.iter().find(|one| !rollback_chain.contains(&one.number));
        self.remove(off_chain.map(|one| one.number).or(rollback_chain.last().copied())?)
    }

    /// The new entry takes the old one's place in the rollback chain. Returns the old entry.
    pub fn replace(&mut self, old: u64, number: u64, item: T) -> Option<HistoryEntry<T>> {
        self.0.push(HistoryEntry { number, replaced: Some(old), item });
        for later in self.0.iter_mut().filter(|one| one.number != number) {
            later.replaced = later.replaced.map(|it| if it == old { number } else { it });
        }
        self.remove(old)
    }

    pub fn remove(&mut self, number: u64) -> Option<HistoryEntry<T>> {
        let removed = self.0.remove(self.0.iter().position(|one| one.number == number)?);
        for later in self.0.iter_mut().filter(|one| one.replaced == Some(number)) {
            later.replaced = removed.replaced;
        }
        Some(removed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rolled_back_entries_are_skipped_and_evicted_first() {
        let mut history = DeployHistory::starting_with(1, ());
        let mut deploy =
            |number, live| history.push(number, (), live).map(|evicted| evicted.number);
        // Each of 2 to 7 is bad, and is rolled back before the next is deployed.
        let evicted: Vec<_> = (2..=7).filter_map(|number| deploy(number, 1)).collect();
        assert_eq!(evicted, [2, 3]);
        let evicted: Vec<_> = (8..=11).filter_map(|number| deploy(number, number - 1)).collect();
        assert_eq!(evicted, [4, 5, 6, 1]);

        history.remove(10);
        let before = |number| history.before(number).map(|one| one.number);
        assert_eq!([11, 8, 7].map(before), [Some(9), Some(7), None]);
    }
}
