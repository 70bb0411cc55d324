//! The tables that show inodes and their attributes as they are on disk.

use arrow_schema::{DataType, Field};

use super::column::{Column, Time};
use crate::attr::until_nul;
use crate::records::{ComponentRow, InodeRow, NameRow, Needs, ObjectRow, StripeRow};

const OWN: Needs = Needs::NOTHING;

pub fn fid() -> Column {
    Column::of("fid", Needs::FID, |inode: &InodeRow| inode.fid)
}

pub fn device() -> Column {
    Column::device("device", OWN, false, |inode: &InodeRow| Some(inode.at.mdt))
}

pub fn inodes() -> Vec<Column> {
    vec![
        fid(),
        Column::of("ino", OWN, |inode: &InodeRow| u64::from(inode.at.inode)),
        Column::of("type", OWN, InodeRow::kind),
        Column::of("mode", OWN, |inode: &InodeRow| u32::from(inode.mode)),
        Column::of("nlink", OWN, |inode: &InodeRow| inode.stat.nlink),
        Column::of("uid", OWN, |inode: &InodeRow| inode.uid),
        Column::of("gid", OWN, |inode: &InodeRow| inode.gid),
        Column::of("size", Needs::SIZE, |inode: &InodeRow| inode.stat.size.bytes()),
        Column::of("blocks", Needs::SIZE, |inode: &InodeRow| inode.stat.size.blocks()),
        Column::of("atime", Needs::TIMES, |inode: &InodeRow| Time(inode.stat.atime)),
        Column::of("mtime", Needs::TIMES, |inode: &InodeRow| Time(inode.stat.mtime)),
        Column::of("ctime", Needs::TIMES, |inode: &InodeRow| Time(inode.stat.ctime)),
        Column::of("projid", OWN, |inode: &InodeRow| inode.projid),
        Column::of("flags", OWN, |inode: &InodeRow| inode.flags),
        device(),
        Column::of("size_source", Needs::SIZE, |inode: &InodeRow| inode.stat.size.source),
    ]
}

pub fn links() -> Vec<Column> {
    let name = Field::new("name", DataType::Utf8, false);
    vec![
        fid(),
        Column::of("parent_fid", Needs::NAMES, |link: &NameRow| link.parent),
        Column::text(name, Needs::NAMES, |cells, link: &NameRow, column| {
            column.push(cells.records.get(link.name));
        }),
        device(),
    ]
}

pub fn layouts() -> Vec<Column> {
    const NEEDS: Needs = Needs::COMPONENTS;
    let stripe_size = |row: &ComponentRow| row.striping.map(|it| it.stripe_size.get());
    vec![
        fid(),
        Column::of("comp_index", NEEDS, |row: &ComponentRow| row.index),
        Column::of("comp_id", NEEDS, |row: &ComponentRow| row.entry.id.get()),
        Column::of("mirror_id", NEEDS, |row: &ComponentRow| row.entry.mirror_id()),
        Column::of("comp_flags", NEEDS, |row: &ComponentRow| row.entry.flags.get()),
        Column::of("extent_start", NEEDS, |row: &ComponentRow| row.entry.start.get()),
        Column::of("extent_end", NEEDS, |row: &ComponentRow| row.entry.end.get()),
        Column::of("pattern", NEEDS, |row: &ComponentRow| row.striping.map(|it| it.pattern.get())),
        Column::of("stripe_size", NEEDS, move |row: &ComponentRow| {
            stripe_size(row).filter(|_| !row.entry.is_extension())
        }),
        Column::of("stripe_count", NEEDS, |row: &ComponentRow| {
            row.striping.map(|it| if row.entry.is_extension() { 0 } else { it.stripe_count.get() })
        }),
        Column::of("stripe_offset", NEEDS, |row: &ComponentRow| row.first_ost),
        Column::text(
            Field::new("pool", DataType::Utf8, true),
            NEEDS,
            |_, row: &ComponentRow, column| {
                column.push_option(row.pool.as_ref().map(|name| until_nul(name)));
            },
        ),
        Column::of("dstripe_count", NEEDS, |row: &ComponentRow| row.entry.data_stripes),
        Column::of("cstripe_count", NEEDS, |row: &ComponentRow| row.entry.parity_stripes),
        Column::of("compr_type", NEEDS, |row: &ComponentRow| row.entry.compression_type),
        Column::of("compr_lvl", NEEDS, |row: &ComponentRow| row.entry.compression_level()),
        device(),
        Column::of("extension_size", NEEDS, move |row: &ComponentRow| {
            stripe_size(row).filter(|_| row.entry.is_extension()).map(|kib| u64::from(kib) << 10)
        }),
    ]
}

pub fn objects() -> Vec<Column> {
    const NEEDS: Needs = Needs::OBJECTS;
    vec![
        fid(),
        Column::of("comp_index", NEEDS, |row: &ObjectRow| row.component),
        Column::of("stripe_index", NEEDS, |row: &ObjectRow| row.stripe),
        Column::of("ost_idx", NEEDS, |row: &ObjectRow| row.object.ost.get()),
        Column::of("ost_oi_id", NEEDS, |row: &ObjectRow| row.object.id_and_sequence().0),
        Column::of("ost_oi_seq", NEEDS, |row: &ObjectRow| row.object.id_and_sequence().1),
        device(),
        Column::of("ost_fid", NEEDS, |row: &ObjectRow| row.object.fid()),
    ]
}

pub fn dirstripe() -> Vec<Column> {
    const NEEDS: Needs = Needs::STRIPES;
    vec![
        Column::of("dir_fid", NEEDS, |row: &StripeRow| row.directory),
        Column::of("parent_fid", NEEDS, |row: &StripeRow| row.holder),
        Column::device("dir_device", NEEDS, true, |row: &StripeRow| row.directory_mdt),
        Column::device("parent_device", NEEDS, true, |row: &StripeRow| row.holder_mdt),
        Column::of("master_mdt_index", NEEDS, |row: &StripeRow| row.master_index),
        Column::of("stripe_index", NEEDS, |row: &StripeRow| row.stripe_index),
        Column::of("stripe_count", NEEDS, |row: &StripeRow| row.lmv.stripe_count),
        Column::of("hash_type", NEEDS, |row: &StripeRow| row.lmv.hash_type),
        Column::of("layout_version", NEEDS, |row: &StripeRow| row.lmv.layout_version),
        Column::of("source", NEEDS, |row: &StripeRow| row.source),
        Column::of("lma_incompat", NEEDS, |inode: &InodeRow| u32::from(inode.lma_incompat)),
    ]
}
