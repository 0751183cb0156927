//! A size-bounded cache of voted replies. An entry is removed when a key that it depends on is
//! written.

use hashlink::LinkedHashMap;
use troika_wire::Digest;
use troika_wire::cache::Miss;
use troika_wire::envelope::{KeyRange, Reply};
use troika_wire::receipt::WrittenKeys;

use crate::dependents::Dependents;

const ENTRY_OVERHEAD_BYTES: usize = 256;
const KEY_OVERHEAD_BYTES: usize = 192;
/// The number of removals that are remembered. A miss on an older one counts as cold.
const REMOVED_MAX: usize = 16 * 1024;

#[derive(Default)]
pub struct ReplyCache {
    /// By the digest of their request, least recently used first.
    entries: LinkedHashMap<Digest, Entry>,
    dependents: Dependents<Digest>,
    removed: LinkedHashMap<Digest, Miss>,
    bytes: usize,
    bytes_max: usize,
}

struct Entry {
    reply: Reply,
    keys: Vec<KeyRange>,
    bytes: usize,
}

impl ReplyCache {
    pub fn get(&mut self, request: &Digest) -> Result<&Reply, Miss> {
        let reply = self.entries.to_back(request).map(|entry| &entry.reply);
        reply.ok_or_else(|| self.removed.get(request).copied().unwrap_or(Miss::Cold))
    }

    pub fn insert(&mut self, request: Digest, reply: Reply, keys: Vec<KeyRange>) {
        let key_bytes: usize = keys.iter().map(|key| key.size_bytes() + KEY_OVERHEAD_BYTES).sum();
        let bytes = ENTRY_OVERHEAD_BYTES + reply.body.len() + key_bytes;
        if self.entries.contains_key(&request) {
            return;
        }
        if bytes > self.bytes_max {
            return self.record_removal(request, Miss::Evicted);
        }
        self.dependents.add(request, &keys);
        self.bytes += bytes;
        self.entries.insert(request, Entry { reply, keys, bytes });
        self.shrink_to(self.bytes_max, Miss::Evicted);
    }

    pub fn invalidate(&mut self, written: &WrittenKeys) {
        let Some(keys) = written.keys() else { return self.clear(Miss::Invalidated) };
        for key in keys {
            for request in self.dependents.find(key) {
                self.remove(request, Miss::Invalidated);
            }
        }
    }

    pub fn clear(&mut self, why: Miss) {
        self.shrink_to(0, why);
    }

    pub fn resize(&mut self, bytes_max: usize) {
        self.bytes_max = bytes_max;
        self.shrink_to(bytes_max, Miss::Evicted);
    }

    pub fn entries_and_bytes(&self) -> (usize, usize) {
        (self.entries.len(), self.bytes)
    }

    fn shrink_to(&mut self, bytes: usize, why: Miss) {
        while self.bytes > bytes
            && let Some((&oldest, _)) = self.entries.front()
        {
            self.remove(oldest, why);
        }
    }

    fn remove(&mut self, request: Digest, why: Miss) {
        let Some(entry) = self.entries.remove(&request) else { return };
        self.bytes -= entry.bytes;
        self.dependents.remove(request, &entry.keys);
        self.record_removal(request, why);
    }

    fn record_removal(&mut self, request: Digest, why: Miss) {
        self.removed.insert(request, why);
        if self.removed.len() > REMOVED_MAX {
            self.removed.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_to_its_size_and_knows_why_an_entry_is_gone() {
        let mut cache = ReplyCache::default();
        cache.resize(35_000);
        let add = |cache: &mut ReplyCache, name: u8| {
            let keys = vec![KeyRange::Key("site".into()), KeyRange::Key(vec![name].into())];
            cache.insert(Digest([name; 32]), Reply::new(vec![0; 10_000]), keys);
        };
        (1..=3).for_each(|name| add(&mut cache, name));
        cache.get(&Digest([1; 32])).unwrap();
        add(&mut cache, 4);
        cache.invalidate(&WrittenKeys::Keys(vec![vec![3].into()]));
        let misses = [1, 2, 3, 4, 5].map(|name| cache.get(&Digest([name; 32])).err());
        assert_eq!(
            misses,
            [None, Some(Miss::Evicted), Some(Miss::Invalidated), None, Some(Miss::Cold)]
        );

        cache.invalidate(&WrittenKeys::Keys(vec!["site".into()]));
        assert_eq!((cache.entries_and_bytes(), cache.dependents.is_empty()), ((0, 0), true));
    }
}
