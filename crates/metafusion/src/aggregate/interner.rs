//! Numbers keys in the order of their coming.

use std::hash::BuildHasher;
use std::hint::black_box;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

/// How many keys are looked for together.
const STRIDE: usize = 256;

/// Keys, back to back.
#[derive(Default)]
pub struct Keys {
    pub bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    /// Ends a key with what was appended to `bytes`.
    #[inline]
    pub fn end_key(&mut self) {
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn get(&self, at: usize) -> &[u8] {
        &self.bytes[at.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[at]]
    }

    pub fn to_vec(&self) -> Vec<&[u8]> {
        (0..self.len()).map(|at| self.get(at)).collect()
    }
}

#[derive(Default)]
pub struct Interner {
    pub keys: Keys,
    /// The hash of each key, and its number.
    table: HashTable<(u64, usize)>,
    hasher: RandomState,
}

impl Interner {
    /// The number of each key, which is new if the key is.
    pub fn numbers(&mut self, keys: &[&[u8]]) -> Vec<usize> {
        let mut numbers = Vec::with_capacity(keys.len());
        for keys in keys.chunks(STRIDE) {
            // A look-up misses the cache three times in a row. In short loops, the misses overlap.
            let hashes: Vec<_> = keys.iter().map(|key| self.hasher.hash_one(key)).collect();
            let find = |&hash: &u64| self.table.find(hash, |it| it.0 == hash).map(|it| it.1);
            let likely: Vec<_> = hashes.iter().map(find).collect();
            let ends = likely
                .iter()
                .flatten()
                .map(|&at| self.keys.get(at))
                .map(|it| (it.first(), it.last()));
            black_box(
                ends.fold(0, |sum, (first, last)| sum ^ first.unwrap_or(&0) ^ last.unwrap_or(&0)),
            );
            for ((key, hash), likely) in keys.iter().zip(hashes).zip(likely) {
                let known = likely.filter(|&at| self.keys.get(at) == *key);
                numbers.push(known.unwrap_or_else(|| self.insert(key, hash)));
            }
        }
        numbers
    }

    fn insert(&mut self, key: &[u8], hash: u64) -> usize {
        let keys = &mut self.keys;
        match self.table.entry(hash, |it| it.0 == hash && keys.get(it.1) == key, |it| it.0) {
            Entry::Occupied(found) => found.get().1,
            Entry::Vacant(place) => {
                keys.bytes.extend_from_slice(key);
                keys.end_key();
                place.insert((hash, keys.len() - 1)).get().1
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes.capacity() + size_of_val(&self.keys.ends[..]) + self.table.allocation_size()
    }
}
