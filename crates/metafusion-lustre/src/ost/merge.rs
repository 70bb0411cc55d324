//! Works out a file's size and times from its objects, as a client does.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use metafusion_schema::SizeSource;

use super::{ObjectId, ObjectStat, Osts};
use crate::attr::size::Size;
use crate::records::{ComponentRow, Details, ObjectRow, Records, Stat};
use crate::target::{Kind, TargetName};
use crate::{Mdts, Result};

impl Osts {
    /// Brings the files among `owners`, which ascend, up to date with their objects.
    pub fn merge(&self, mdts: &Mdts, records: &mut Records, owners: &[u32]) -> Result<()> {
        let owners = || owners.chunk_by(u32::eq).map(|same| same[0] as usize);
        let (mut wanted, mut left_out) = (vec![Vec::new(); self.indexes.len()], BTreeSet::new());
        for place in owners().flat_map(|owner| records.details[owner].objects.clone()) {
            let object = &records.objects[place].object;
            let (id, sequence) = object.id_and_sequence();
            match self.position_of(object.ost.get()) {
                Some(ost) => wanted[ost].push((ObjectId { sequence, id }, place)),
                None => _ = left_out.insert(object.ost.get()),
            }
        }
        let mut stats = vec![None; records.objects.len()];
        mdts.lookups.fetch_add(self.stats(&mdts.options, wanted, &mut stats)?, Relaxed);
        let mut lacks_objects = false;
        for owner in owners() {
            let Details { components, objects, own_size, mirror_count, .. } =
                &records.details[owner];
            // A foreign layout has no components, and for a client no blocks.
            if mirror_count.is_some() && components.is_empty() {
                records.inodes[owner].stat.size =
                    Size::exact(own_size.bytes().unwrap_or(0), 0).checked().unwrap_or_default();
            }
            let file = File {
                own_size: *own_size,
                components: &records.components[components.clone()],
                objects: &records.objects[objects.clone()],
                stats: &stats[objects.clone()],
            };
            if !file.objects.is_empty() && !file.update(&mut records.inodes[owner].stat) {
                let is_given = |it: &ObjectRow| !left_out.contains(&it.object.ost.get());
                lacks_objects |= file.objects.iter().all(is_given);
            }
        }
        const CONSEQUENCE: &str = "have the size and times that the MDT knows; see size_source";
        for index in left_out {
            let name = TargetName { kind: Kind::Ost, index, ..mdts.targets[0].name.clone() };
            mdts.monitor().notice(format!("{name} was not given, so files on it {CONSEQUENCE}"));
        }
        if lacks_objects {
            mdts.monitor().notice(format!("some files lack an object, and {CONSEQUENCE}"));
        }
        Ok(())
    }
}

struct File<'a> {
    /// That of its inode on the MDT.
    own_size: Size,
    components: &'a [ComponentRow],
    objects: &'a [ObjectRow],
    /// One for each object.
    stats: &'a [Option<ObjectStat>],
}

impl File<'_> {
    /// Returns whether a mirror was whole.
    #[inline]
    fn update(&self, stat: &mut Stat) -> bool {
        let mirrors = self.components.chunk_by(|a, b| a.entry.mirror_id() == b.entry.mirror_id());
        let mut current = mirrors.filter(|it| it.iter().all(|it| it.entry.holds_current_data()));
        let Some(whole) = current.find_map(|mirror| self.total_of(mirror)) else { return false };
        // A client that is given a strict size does not ask the OSTs.
        if stat.size.source == SizeSource::Exact {
            return true;
        }
        stat.size = Size::exact(whole.size, whole.blocks).checked().unwrap_or_default();
        // A client never moves the atime back from 0.
        let [atime, mtime, ctime] = whole.times;
        (stat.atime, stat.mtime, stat.ctime) =
            (stat.atime.max(atime).max(0), stat.mtime.max(mtime), stat.ctime.max(ctime));
        true
    }

    /// `None` if an object is missing.
    #[inline]
    fn total_of(&self, mirror: &[ComponentRow]) -> Option<ObjectStat> {
        let mut total = ObjectStat { size: 0, blocks: 0, times: [i64::MIN; 3] };
        let mut next = self.objects.iter().position(|it| it.component >= mirror[0].index);
        for component in mirror.iter().filter(|it| it.is_instantiated) {
            let striping = component.striping?;
            if striping.is_on_mdt() {
                total.size = total.size.max(self.own_size.bytes()?.min(component.entry.end.get()));
                total.blocks = total.blocks.saturating_add(self.own_size.blocks()?);
                continue;
            }
            let (width, count) = (striping.stripe_size.get(), striping.stripe_count.get());
            for stripe in 0..count.into() {
                let place = next.replace(next? + 1)?;
                self.objects.get(place).filter(|it| it.component == component.index)?;
                let object = self.stats[place]?;
                total.size = total.size.max(reach(object.size, width, count, stripe)?);
                total.blocks = total.blocks.saturating_add(object.blocks);
                total.times = std::array::from_fn(|at| total.times[at].max(object.times[at]));
            }
        }
        Some(total)
    }
}

/// How far into its file an object of `size` bytes reaches, as one of `count` stripes.
#[inline]
fn reach(size: u64, stripe_size: u32, count: u16, stripe: u64) -> Option<u64> {
    let Some(last) = size.checked_sub(1) else { return Some(0) };
    if count == 1 {
        return Some(size);
    }
    let width = u64::from(stripe_size);
    let stripes_before = last.checked_div(width)?.checked_mul(count.into())?.checked_add(stripe)?;
    stripes_before.checked_mul(width)?.checked_add(last % width + 1)
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;
    use crate::attr::layout::Striping;

    #[test]
    fn a_file_with_a_strict_size_keeps_the_times_of_its_mdt() {
        let mut striping = Striping::new_zeroed();
        striping.stripe_count.set(1);
        let file = File {
            own_size: Size::default(),
            components: &[ComponentRow {
                owner: 0,
                index: 0,
                entry: FromZeros::new_zeroed(),
                striping: Some(striping),
                pool: None,
                first_ost: None,
                is_instantiated: true,
            }],
            objects: &[ObjectRow {
                owner: 0,
                component: 0,
                stripe: 0,
                object: FromZeros::new_zeroed(),
            }],
            stats: &[Some(ObjectStat { size: 9, blocks: 8, times: [7; 3] })],
        };
        for (size, expected) in [(Size::exact(1, 8), (Some(1), 0)), (Size::default(), (Some(9), 7))]
        {
            let mut stat = Stat { size, ..Stat::default() };
            assert!(file.update(&mut stat));
            assert_eq!((stat.size.bytes(), stat.mtime), expected);
        }
    }
}
