//! Finds objects by their names under `/O`.

use metafusion_ldiskfs::{self as ldiskfs, OwnedInode, ROOT_INODE};

use super::{ObjectId, ObjectStat};
use crate::Result;
use crate::target::Volume;

/// Fills in `stats`, at the place that goes with each of the `wanted` objects that exists.
pub fn find(
    ost: &Volume,
    wanted: &mut [(ObjectId, usize)],
    stats: &mut [Option<ObjectStat>],
) -> Result<()> {
    let directory_of = |it: &(ObjectId, usize)| (it.0.sequence, it.0.id % 32);
    wanted.sort_unstable_by_key(directory_of);
    for wanted in wanted.chunk_by(|a, b| directory_of(a) == directory_of(b)) {
        let path = Volume::object_directory(wanted[0].0.sequence, wanted[0].0.id);
        let Some(directory) = ost.salvage(ROOT_INODE, ost.find(&path))?.flatten() else { continue };
        for &(object, place) in wanted {
            let found = ost.salvage(directory.view().number(), entry(ost, &directory, object))?;
            stats[place] = found.flatten().map(|inode| ObjectStat::of(&inode.view(), ost));
        }
    }
    Ok(())
}

fn entry(
    ost: &Volume,
    directory: &OwnedInode,
    ObjectId { sequence, id }: ObjectId,
) -> ldiskfs::Result<Option<OwnedInode>> {
    let number = ost.fs.lookup(&directory.view(), Volume::object_name(sequence, id).as_bytes())?;
    number.map_or(Ok(None), |number| ost.fs.inode(number))
}
