use std::sync::Arc;

use arrow_array::ListArray;
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, Field};
use metafusion_schema::TextColumn;

use crate::records::{Needs, Place, Records, Role};
use crate::target::Home;
use crate::{Error, Fid, Mdts, Result};

/// The paths of each FID, in byte order.
///
/// The result is NULL for a FID that a client cannot list, and for one whose paths cross an MDT
/// that was not given. A shard has the path of its striped directory.
pub fn fid2path<'a>(
    mdts: &Mdts,
    texts: impl Iterator<Item = Option<&'a str>>,
) -> Result<ListArray> {
    let mut asked = Vec::new();
    let mut rows = 0;
    for text in texts {
        if let Some(text) = text {
            asked.push((parse(mdts, text)?, rows));
        }
        rows += 1;
    }
    asked.sort_by_key(|&(fid, _)| fid.key());
    let mut positions = vec![None; rows];
    let mut fids = Vec::with_capacity(asked.len());
    for (fid, row) in asked {
        fids.extend((fids.last() != Some(&fid)).then_some(fid));
        positions[row] = Some(fids.len() - 1);
    }

    let mut located = mdts.locate_surely(&fids, Needs::NAMES)?;
    for position in located.missing() {
        if let Home::LeftOut(index) = mdts.home_of(fids[position])? {
            mdts.note_left_out(index, "the paths that cross it are NULL");
        }
    }
    let records = &mut located.records;
    mdts.complete_names(records)?;
    let owners: Vec<u32> = (0..records.inodes.len() as u32).collect();
    mdts.place(records, &owners, Needs::PATHS)?;
    let owner = |position: Option<usize>| located.found[position?];
    path_lists(mdts, &located.records, positions.into_iter().map(owner))
}

/// The type of the result of [`fid2path`].
pub fn paths_type() -> DataType {
    DataType::new_list(DataType::Utf8, true)
}

/// The paths of each of the inodes `owners`, whose names have been placed.
pub(crate) fn path_lists(
    mdts: &Mdts,
    records: &Records,
    owners: impl ExactSizeIterator<Item = Option<u32>>,
) -> Result<ListArray> {
    let mut names_of = vec![&records.names[..0]; records.inodes.len()];
    for names in records.names.chunk_by(|a, b| a.owner == b.owner) {
        names_of[names[0].owner as usize] = names;
    }
    let (rows, all_given) = (owners.len(), mdts.left_out()?.is_empty());
    let (mut column, mut nulls) =
        (TextColumn::with_capacity(rows, 64), NullBufferBuilder::new(rows));
    let (mut lengths, mut paths) = (Vec::with_capacity(rows), Vec::new());
    for owner in owners {
        paths.clear();
        if let Some(owner) = owner {
            let (inode, names) = (&records.inodes[owner as usize], names_of[owner as usize]);
            let is_whole = names.iter().all(|name| name.place != Place::Beyond)
                && (all_given || names.len() >= inode.name_count() as usize);
            let listed =
                names.iter().filter(|name| is_whole && matches!(name.place, Place::Listed(_)));
            paths.extend(listed.map(|name| match records.path_of(name) {
                [master, _] if inode.role == Role::Shard => [&master[..master.len() - 1], &[]],
                path => path,
            }));
        }
        paths.sort_by(|a, b| a.iter().copied().flatten().cmp(b.iter().copied().flatten()));
        for path in &paths {
            column.push_with(|bytes| path.iter().for_each(|part| bytes.extend_from_slice(part)));
        }
        lengths.push(paths.len());
        nulls.append(!paths.is_empty());
    }
    let item = Arc::new(Field::new_list_field(DataType::Utf8, true));
    let offsets = OffsetBuffer::from_lengths(lengths);
    Ok(ListArray::try_new(item, offsets, Arc::new(column.finish()?), nulls.finish())?)
}

fn parse(mdts: &Mdts, text: &str) -> Result<Fid> {
    Fid::parse(text.as_bytes()).ok_or_else(|| Error::MalformedFid {
        text: text.chars().take(80).collect(),
        devices: mdts.devices().collect::<Vec<_>>().join(", "),
    })
}
