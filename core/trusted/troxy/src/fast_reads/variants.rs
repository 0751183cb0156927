//! Finds the cache entry for a request whose reply varies by headers.
//!
//! An entry's key covers the names and values of the headers that its reply depends on. So any
//! entry that a request finds is correct for it, and the header lists here are only hints.

use hashlink::LinkedHashMap;
use troika_wire::Digest;
use troika_wire::cache::Miss;

use super::cache::ReplyCache;
use crate::messages::CacheVariant;

const FAMILIES_MAX: usize = 256;
const LISTS_PER_FAMILY_MAX: usize = 16;

/// For each family, the lists of headers that its replies have varied by, latest first.
#[derive(Default)]
pub struct Variants(LinkedHashMap<Digest, Vec<Vec<String>>>);

impl Variants {
    /// Returns the key of the request's entry, else of a removed entry, else a key that matches
    /// none.
    pub fn find(&self, request: &CacheVariant, cache: &mut ReplyCache) -> Digest {
        let mut removed = None;
        for key in self.0.get(&request.family).into_iter().flatten().map(|by| key(request, by)) {
            match cache.get(&key) {
                Ok(_) => return key,
                Err(Miss::Cold) => {}
                Err(_) => removed = removed.or(Some(key)),
            }
        }
        removed.unwrap_or_default()
    }

    /// Records `varies_by`, and returns the cache key for the reply.
    pub fn record(&mut self, request: &CacheVariant, varies_by: &[String]) -> Digest {
        let mut lists = self.0.remove(&request.family).unwrap_or_default();
        lists.retain(|list| list != varies_by);
        lists.insert(0, varies_by.to_vec());
        lists.truncate(LISTS_PER_FAMILY_MAX);
        self.0.insert(request.family, lists);
        if self.0.len() > FAMILIES_MAX {
            self.0.pop_front();
        }
        key(request, varies_by)
    }
}

fn key(request: &CacheVariant, varies_by: &[String]) -> Digest {
    Digest::of("variant", &(request.rest, request.headers.digest(varies_by)))
}

#[cfg(test)]
mod tests {
    use troika_wire::envelope::{Headers, KeyRange, Reply};

    use super::*;

    fn request(headers: &[(&str, &str)]) -> CacheVariant {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        let (family, rest) = (Digest([1; 32]), Digest([2; 32]));
        CacheVariant { family, rest, headers: Headers(headers.collect()) }
    }

    #[test]
    fn a_request_finds_only_a_reply_that_was_made_from_the_same_headers() {
        let (mut variants, mut cache) = (Variants::default(), ReplyCache::default());
        cache.resize(1 << 20);
        for (headers, varies_by, body) in [
            (&[][..], &["cookie"][..], "stranger"),
            (&[("cookie", "a"), ("lang", "de")], &["cookie", "lang"], "a in German"),
            (&[("cookie", "b"), ("x", "1")], &[Headers::ALL], "all of b"),
        ] {
            let varies_by: Vec<String> = varies_by.iter().map(|name| name.to_string()).collect();
            let key = variants.record(&request(headers), &varies_by);
            cache.insert(key, Reply::new(body), vec![KeyRange::Key("key".into())]);
        }
        for (headers, expected) in [
            (&[("lang", "fr")][..], Some("stranger")),
            (&[("cookie", "")], None),
            (&[("cookie", "a"), ("lang", "de"), ("x", "2")], Some("a in German")),
            (&[("cookie", "a")], None),
            (&[("cookie", "c"), ("lang", "de")], None),
            (&[("cookie", "b"), ("x", "1")], Some("all of b")),
            (&[("cookie", "b"), ("x", "1"), ("y", "1")], None),
        ] {
            let key = variants.find(&request(headers), &mut cache);
            let found = cache.get(&key).ok().map(|reply| reply.body.clone());
            assert_eq!(found, expected.map(Into::into), "{headers:?}");
        }
    }
}
