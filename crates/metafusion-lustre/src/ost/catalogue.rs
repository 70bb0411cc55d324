//! The sizes and times of all objects of an OST, in memory or in a temporary file.
//!
//! Ids are handed out in order, so a range of them makes a bin that is small enough to sort alone.
//! A bin on disk is read by the page, and costs memory only for the first id of each.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::ranks::Ranks;
use super::sweep::Sweep;
use super::{ObjectId, ObjectStat};
use crate::memory::Claim;
use crate::target::Volume;
use crate::{Error, Result};

/// What all catalogues may keep in memory, whatever the limit. The page cache does the rest.
const MAX_KEPT_BYTES: usize = 256 << 20;
/// How many entries a scan gathers before it moves them to disk.
const MAX_GATHERED: usize = 1 << 19;
const PAGE_ENTRIES: usize = 128;
/// Times are at least this, and have 34 bits.
const EARLIEST: i64 = i32::MIN as i64;

/// A sequence, and the high bits of ids.
type BinKey = (u64, u64);

fn split(object: ObjectId) -> (BinKey, u16) {
    ((object.sequence, object.id >> 16), object.id as u16)
}

#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Entry {
    size: u64,
    blocks: u64,
    times: [u32; 3],
    high_time_bits: u16,
    low_id: u16,
}

impl Entry {
    #[inline]
    fn new(low_id: u16, ObjectStat { size, blocks, times }: ObjectStat) -> Self {
        let times = times.map(|time| time - EARLIEST);
        let high_time_bits = times.iter().rfold(0, |bits, time| bits << 2 | (time >> 32) as u16);
        Self { size, blocks, times: times.map(|time| time as u32), high_time_bits, low_id }
    }

    #[inline]
    fn stat(&self) -> ObjectStat {
        let high = |at: usize| i64::from(self.high_time_bits >> (2 * at) & 3) << 32;
        let times = std::array::from_fn(|at| EARLIEST + high(at) + i64::from(self.times[at]));
        ObjectStat { size: self.size, blocks: self.blocks, times }
    }
}

/// Some entries in the file.
#[derive(Clone, Copy)]
struct Stretch {
    first: u64,
    len: usize,
}

/// Where all catalogues keep their entries.
pub struct Store {
    /// With the bytes that it holds.
    memory: Mutex<(Claim, usize)>,
    /// With the entries that it holds.
    file: Mutex<Option<(Arc<File>, u64)>>,
}

impl Store {
    pub fn new(claim: Claim) -> Arc<Self> {
        Arc::new(Self { memory: Mutex::new((claim, 0)), file: Mutex::default() })
    }

    fn has_room_for(&self, bytes: usize) -> bool {
        let (claim, held) = &mut *self.memory.lock();
        let wanted = *held + bytes;
        let has_room = wanted <= MAX_KEPT_BYTES && claim.grow_sparingly(bytes);
        *held = if has_room { wanted } else { *held };
        has_room
    }

    fn write(&self, entries: &[Entry]) -> Result<Stretch> {
        let slot = &mut *self.file.lock();
        let (file, len) = match slot {
            Some(open) => open,
            None => slot.insert((tempfile::tempfile().map_err(Error::Spill)?.into(), 0)),
        };
        let stretch = Stretch { first: *len, len: entries.len() };
        file.write_all_at(entries.as_bytes(), *len * size_of::<Entry>() as u64)
            .map_err(Error::Spill)?;
        *len += entries.len() as u64;
        Ok(stretch)
    }

    /// Appends to `entries`.
    fn read(&self, Stretch { first, len }: Stretch, entries: &mut Vec<Entry>) -> Result<()> {
        let file = self.file.lock().as_ref().map(|it| Arc::clone(&it.0)).expect("it was written");
        let start = entries.len();
        entries.resize(start + len, Entry::new_zeroed());
        file.read_exact_at(entries[start..].as_mut_bytes(), first * size_of::<Entry>() as u64)
            .map_err(Error::Spill)
    }
}

/// A bin's entries, ascending.
enum Bin {
    Kept(Ranks, Vec<Entry>),
    /// With the first id of each page.
    Spilled(Vec<u16>, Stretch),
}

pub struct Catalogue {
    bins: HashMap<BinKey, Bin>,
    store: Arc<Store>,
}

impl Catalogue {
    /// Damage is left to the look-ups that follow, so only objects that are wanted are reported.
    pub fn of(ost: &Volume, store: &Arc<Store>) -> Result<Self> {
        let (mut builder, mut sweep) = (Builder::new(MAX_GATHERED), Sweep::new(ost));
        while sweep.next(ost, false, |inode, object| {
            object.into_iter().for_each(|it| builder.add(it, ObjectStat::of(inode, ost)));
        })? {
            builder.spill_if_full(store)?;
        }
        builder.finish(store)
    }

    pub fn is_spilled(&self) -> bool {
        self.store.file.lock().is_some()
    }

    /// Fills in `stats`, at the place that goes with each of the `wanted` objects that it holds.
    pub fn find(
        &self,
        wanted: &mut [(ObjectId, usize)],
        stats: &mut [Option<ObjectStat>],
    ) -> Result<()> {
        if self.is_spilled() {
            wanted.sort_unstable();
        }
        for wanted in wanted.chunk_by(|a, b| split(a.0).0 == split(b.0).0) {
            let wanted_ids = wanted.iter().map(|&(object, place)| (split(object).1, place));
            match self.bins.get(&split(wanted[0].0).0) {
                Some(Bin::Kept(ranks, entries)) => wanted_ids.for_each(|(id, place)| {
                    stats[place] = ranks.get(id).map(|at| entries[at].stat());
                }),
                Some(Bin::Spilled(starts, bin)) => {
                    self.find_on_disk(starts, *bin, wanted_ids, stats)?
                }
                None => {}
            }
        }
        Ok(())
    }

    fn find_on_disk(
        &self,
        page_starts: &[u16],
        Stretch { first, len }: Stretch,
        wanted: impl Iterator<Item = (u16, usize)>,
        stats: &mut [Option<ObjectStat>],
    ) -> Result<()> {
        let (mut entries, mut page_read) = (Vec::new(), None);
        for (id, place) in wanted {
            let page = page_starts.partition_point(|&start| start <= id);
            let Some(page) = page.checked_sub(1) else { continue };
            if page_read.replace(page) != Some(page) {
                let skipped = page * PAGE_ENTRIES;
                let page =
                    Stretch { first: first + skipped as u64, len: PAGE_ENTRIES.min(len - skipped) };
                entries.clear();
                self.store.read(page, &mut entries)?;
            }
            let found = entries.binary_search_by_key(&id, |it| it.low_id);
            stats[place] = found.ok().map(|at| entries[at].stat());
        }
        Ok(())
    }
}

struct Builder {
    /// The entries of each bin that are in memory, and those on disk.
    bins: HashMap<BinKey, (Vec<Entry>, Vec<Stretch>)>,
    gathered: usize,
    most_gathered: usize,
}

impl Builder {
    fn new(most_gathered: usize) -> Self {
        Self { bins: HashMap::new(), gathered: 0, most_gathered }
    }

    #[inline]
    fn add(&mut self, object: ObjectId, stat: ObjectStat) {
        let (bin, id) = split(object);
        self.bins.entry(bin).or_default().0.push(Entry::new(id, stat));
        self.gathered += 1;
    }

    fn spill_if_full(&mut self, store: &Store) -> Result<()> {
        if self.gathered >= self.most_gathered {
            for (entries, stretches) in self.bins.values_mut().filter(|it| !it.0.is_empty()) {
                stretches.push(store.write(&std::mem::take(entries))?);
            }
            self.gathered = 0;
        }
        Ok(())
    }

    fn finish(self, store: &Arc<Store>) -> Result<Catalogue> {
        let mut bins = HashMap::new();
        for (key, (mut entries, stretches)) in self.bins {
            stretches.into_iter().try_for_each(|stretch| store.read(stretch, &mut entries))?;
            // Of two inodes that claim one id, only the name tells which is meant.
            let ranks = Ranks::of(entries.iter().map(|it| it.low_id));
            let mut sorted = vec![Entry::new_zeroed(); ranks.len];
            for entry in entries {
                ranks.get(entry.low_id).into_iter().for_each(|at| sorted[at] = entry);
            }
            let bin = if store.has_room_for(ranks.bytes() + size_of_val(&sorted[..])) {
                Bin::Kept(ranks, sorted)
            } else {
                let starts = sorted.iter().step_by(PAGE_ENTRIES).map(|it| it.low_id);
                Bin::Spilled(starts.collect(), store.write(&sorted)?)
            };
            bins.insert(key, bin);
        }
        Ok(Catalogue { bins, store: Arc::clone(store) })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::{BoxError, MemoryPool};

    struct NoMemory;

    impl MemoryPool for NoMemory {
        fn try_grow(&self, _: usize) -> Result<(), BoxError> {
            Err("none".into())
        }

        fn shrink(&self, _: usize) {}
    }

    #[test]
    fn it_agrees_with_a_map_in_memory_and_on_disk() {
        let mut rng = fastrand::Rng::with_seed(1);
        for pool in [None, Some(Arc::new(NoMemory) as Arc<dyn MemoryPool>)] {
            let most_gathered = if pool.is_some() { 1000 } else { usize::MAX };
            let (store, mut builder) = (Store::new(Claim::new(pool)), Builder::new(most_gathered));
            let mut expected = BTreeMap::new();
            let any_object = |rng: &mut fastrand::Rng| ObjectId {
                sequence: rng.u64(..2),
                id: rng.u64(55_000..75_000) << rng.choice([0, 0, 0, 9]).unwrap(),
            };
            for _ in 0..20_000 {
                let times = [(); 3].map(|()| rng.i64(EARLIEST..EARLIEST + (1 << 34)));
                let stat = ObjectStat { size: rng.u64(..), blocks: rng.u64(..), times };
                let object = any_object(&mut rng);
                builder.add(object, stat);
                builder.spill_if_full(&store).unwrap();
                expected.entry(object).and_modify(|it| *it = None).or_insert(Some(stat));
            }
            let catalogue = builder.finish(&store).unwrap();
            assert_eq!(catalogue.is_spilled(), most_gathered == 1000);
            let mut wanted: Vec<_> =
                (0..20_000).map(|place| (any_object(&mut rng), place)).collect();
            let mut stats = vec![None; wanted.len()];
            catalogue.find(&mut wanted, &mut stats).unwrap();
            assert!(stats.iter().flatten().count() > 3000);
            for (object, place) in wanted {
                assert_eq!(stats[place], expected.get(&object).copied().flatten());
            }
        }
    }
}
