//! Replies to other nodes' bundles, kept for a Troxy whose own replica fails to deliver them.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use troika_wire::Digest;
use troika_wire::limits::BUNDLE_WINDOW;

const BYTES_MAX: usize = 16 * 1024 * 1024;
const ENTRIES_MAX: usize = 2 * BUNDLE_WINDOW as usize;

#[derive(Default)]
pub struct RecentReplies {
    /// Equal replies share an entry, which counts its occurrences in the queue.
    by_digest: HashMap<Digest, (Bytes, usize)>,
    oldest_first: VecDeque<Digest>,
    bytes: usize,
}

impl RecentReplies {
    pub fn add(&mut self, digest: Digest, replies: Bytes) {
        let (_, uses) = self.by_digest.entry(digest).or_insert_with(|| {
            self.bytes += replies.len();
            (replies, 0)
        });
        *uses += 1;
        self.oldest_first.push_back(digest);

        while (self.bytes > BYTES_MAX || self.oldest_first.len() > ENTRIES_MAX)
            && let Some(oldest) = self.oldest_first.pop_front()
            && let Some((replies, uses)) = self.by_digest.get_mut(&oldest)
        {
            *uses -= 1;
            if *uses == 0 {
                self.bytes -= replies.len();
                self.by_digest.remove(&oldest);
            }
        }
    }

    pub fn get(&self, digest: &Digest) -> Option<&Bytes> {
        self.by_digest.get(digest).map(|(replies, _)| replies)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_the_least_recent_beyond_its_bounds() {
        let mut recent = RecentReplies::default();
        let half = Bytes::from(vec![0; BYTES_MAX / 2]);
        for name in [1, 2, 1, 3] {
            recent.add(Digest([name; 32]), half.clone());
        }
        let held = [1, 2, 3].map(|name| recent.get(&Digest([name; 32])).is_some());
        assert_eq!(held, [true, false, true]);

        (0..ENTRIES_MAX).for_each(|_| recent.add(Digest([4; 32]), "small".into()));
        assert_eq!((recent.by_digest.len(), recent.bytes), (1, 5));
    }
}
