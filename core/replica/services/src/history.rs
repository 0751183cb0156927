//! The releases of a site, or the versions of an app, that are kept to roll back to.

use serde::{Deserialize, Serialize};

/// With the live one.
const KEPT_MAX: usize = 5;

/// Oldest first.
#[derive(Serialize, Deserialize)]
pub struct History<T>(Vec<Kept<T>>);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Kept<T> {
    pub number: u64,
    /// The one that was live when this was deployed. Going back by these never reaches one that was
    /// rolled back from.
    replaced: Option<u64>,
    pub item: T,
}

impl<T: Copy> History<T> {
    pub fn starting_with(number: u64, item: T) -> Self {
        Self(vec![Kept { number, replaced: None, item }])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Kept<T>> {
        self.0.iter()
    }

    pub fn get(&self, number: u64) -> Option<&Kept<T>> {
        self.iter().find(|one| one.number == number)
    }

    pub fn before(&self, number: u64) -> Option<&Kept<T>> {
        self.get(self.get(number)?.replaced?)
    }

    /// Returns the one that is no longer kept: first those that no rollback from the new one leads to.
    pub fn push(&mut self, number: u64, item: T, live: u64) -> Option<Kept<T>> {
        self.0.push(Kept { number, replaced: Some(live), item });
        if self.0.len() <= KEPT_MAX {
            return None;
        }
        let way_back = std::iter::successors(Some(number), |one| Some(self.before(*one)?.number));
        let way_back: Vec<u64> = way_back.collect();
        let aside = self.iter().find(|one| !way_back.contains(&one.number));
        self.remove(aside.map(|one| one.number).or(way_back.last().copied())?)
    }

    /// The new one takes the old one's place on the way back. Returns the old one.
    pub fn replace(&mut self, old: u64, number: u64, item: T) -> Option<Kept<T>> {
        self.0.push(Kept { number, replaced: Some(old), item });
        for later in self.0.iter_mut().filter(|one| one.number != number) {
            later.replaced = later.replaced.map(|it| if it == old { number } else { it });
        }
        self.remove(old)
    }

    pub fn remove(&mut self, number: u64) -> Option<Kept<T>> {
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
    fn the_way_back_skips_and_outlasts_what_was_rolled_back_from() {
        let mut history = History::starting_with(1, ());
        let mut deploy = |number, live| history.push(number, (), live).map(|gone| gone.number);
        // Each of 2 to 7 is bad, and is rolled back from before the next.
        let gone: Vec<_> = (2..=7).filter_map(|number| deploy(number, 1)).collect();
        assert_eq!(gone, [2, 3]);
        let gone: Vec<_> = (8..=11).filter_map(|number| deploy(number, number - 1)).collect();
        assert_eq!(gone, [4, 5, 6, 1]);

        history.remove(10);
        let before = |number| history.before(number).map(|one| one.number);
        assert_eq!([11, 8, 7].map(before), [Some(9), Some(7), None]);
    }
}
