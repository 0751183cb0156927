//! The map that execution reads and writes.

use bytes::Bytes;
use troika_wire::Digest;
use troika_wire::Hasher;

use crate::node::{Leaf, Node};

/// Keeps the keys of different owners apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table(pub u8);

/// A clone is a snapshot, and costs a pointer.
#[derive(Clone, Default)]
pub struct State {
    pub(crate) root: Node,
}

pub(crate) fn path_of(table: &[u8], key: &[u8]) -> Digest {
    Hasher::new("key").with(table).with(key).finish()
}

impl State {
    pub fn get(&self, table: Table, key: &[u8]) -> Option<&Bytes> {
        self.root.find(&path_of(&[table.0], key), 0).map(|leaf| &leaf.value)
    }

    pub fn put(&mut self, table: Table, key: &[u8], value: Bytes) {
        let key = Bytes::from([&[table.0], key].concat());
        self.root.insert(Leaf::new(path_of(&[], &key), key, value), 0);
    }

    /// Returns whether the key was there.
    pub fn delete(&mut self, table: Table, key: &[u8]) -> bool {
        let path = path_of(&[table.0], key);
        let present = self.root.find(&path, 0).is_some();
        if present {
            self.root.remove(&path, 0);
        }
        present
    }

    pub fn digest(&self) -> Digest {
        self.root.digest()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TABLE: Table = Table(1);

    fn state_of(model: &BTreeMap<u8, u8>) -> State {
        let mut state = State::default();
        model.iter().for_each(|(key, value)| state.put(TABLE, &[*key], vec![*value].into()));
        state
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn the_digest_depends_on_content_alone_and_snapshots_keep_theirs(
            writes in proptest::collection::vec((0u8..60, any::<Option<u8>>()), 0..200),
        ) {
            let (mut state, mut model) = (State::default(), BTreeMap::new());
            for (key, value) in writes {
                let (snapshot, before) = (state.clone(), model.clone());
                match value {
                    Some(value) => {
                        state.put(TABLE, &[key], vec![value].into());
                        model.insert(key, value);
                    }
                    None => prop_assert_eq!(state.delete(TABLE, &[key]), model.remove(&key).is_some()),
                }
                prop_assert_eq!(state.get(TABLE, &[key]).map(|value| value[0]), value);
                prop_assert_eq!(state.get(Table(2), &[key]), None);
                prop_assert_eq!(state.digest(), state_of(&model).digest());
                prop_assert_eq!(state.digest() == snapshot.digest(), model == before);
                prop_assert_eq!(snapshot.get(TABLE, &[key]).map(|value| value[0]), before.get(&key).copied());
            }
        }
    }
}
