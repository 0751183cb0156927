//! A Bloom filter over a leaf's keys, so that a lookup reads only the leaf that has its key.

const BITS_PER_KEY: usize = 12;
const PROBES: u32 = 6;

pub fn hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

pub fn build(hashes: &[u64]) -> Vec<u8> {
    let mut filter = vec![0; (hashes.len() * BITS_PER_KEY).div_ceil(8)];
    for hash in hashes {
        positions(*hash, filter.len()).for_each(|(byte, bit)| filter[byte] |= bit);
    }
    filter
}

/// An empty filter admits every key.
pub fn may_contain(filter: &[u8], hash: u64) -> bool {
    positions(hash, filter.len()).all(|(byte, bit)| filter.get(byte).is_none_or(|it| it & bit != 0))
}

fn positions(hash: u64, bytes: usize) -> impl Iterator<Item = (usize, u8)> {
    (0..PROBES).map(move |probe| {
        let mixed = (hash as u32).wrapping_add(probe.wrapping_mul((hash >> 32) as u32));
        let bit = (u64::from(mixed) * (8 * bytes as u64)) >> 32;
        ((bit / 8) as usize, 1 << (bit % 8))
    })
}
