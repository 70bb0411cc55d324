//! The `files` schema, and after it what only Lustre has.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, ListBuilder, StringBuilder};
use arrow_array::{ArrayRef, new_null_array};
use arrow_schema::{DataType, Field};
use metafusion_schema::text::escape;
use metafusion_schema::{FileColumn, TextColumn};

use super::column::{Cells, Column, UtcTime, Value};
use super::raw;
use crate::attr::lmv::Lmv;
use crate::attr::size::Hsm;
use crate::attr::until_nul;
use crate::records::{ComponentRow, Details, InodeRow, NameRow, Needs, Stat};
use crate::{Fid, Result};

const OWN: Needs = Needs::NOTHING;

pub fn columns() -> Vec<Column> {
    let shared =
        FileColumn::ALL.iter().map(|&it| Column { field: it.field().into(), ..shared(it) });
    shared
        .chain(identity())
        .chain(layout())
        .chain(directory_layout())
        .chain(stored_state())
        .collect()
}

fn shared(column: FileColumn) -> Column {
    let name = column.name();
    let [size, times] = [Needs::SIZE, Needs::TIMES].map(|needs| needs | Needs::GLIMPSE);
    match column {
        FileColumn::Path => Column::custom(column.field(), Needs::PATHS, |cells| {
            Ok(Arc::new(paths(cells).finish()?))
        }),
        FileColumn::RawPath => Column::custom(column.field(), Needs::PATHS, |cells| {
            Ok(Arc::new(paths(cells).finish_raw()?))
        }),
        FileColumn::Name => {
            Column::text(column.field(), Needs::NAMES, |cells, link: &NameRow, column| {
                let name = cells.records.get(link.name);
                column.push(if name.is_empty() { b"/" } else { name });
            })
        }
        FileColumn::Fid => raw::fid(),
        FileColumn::Type => Column::of(name, OWN, InodeRow::kind),
        FileColumn::Mode => Column::of(name, OWN, |inode: &InodeRow| i32::from(inode.mode)),
        FileColumn::Nlink => merged(name, OWN, |stat| i64::from(stat.nlink)),
        FileColumn::Uid => Column::of(name, OWN, |inode: &InodeRow| i64::from(inode.uid)),
        FileColumn::Gid => Column::of(name, OWN, |inode: &InodeRow| i64::from(inode.gid)),
        FileColumn::Projid => Column::of(name, OWN, |inode: &InodeRow| inode.projid.map(i64::from)),
        FileColumn::Size => merged(name, size, |stat| stat.size.bytes().map(u64::cast_signed)),
        FileColumn::Blocks => merged(name, size, |stat| stat.size.blocks().map(u64::cast_signed)),
        FileColumn::SizeSource => merged(name, size, |stat| stat.size.source),
        FileColumn::Atime => merged(name, times, |stat| UtcTime(stat.atime)),
        FileColumn::Mtime => merged(name, times, |stat| UtcTime(stat.mtime)),
        FileColumn::Ctime => merged(name, times, |stat| UtcTime(stat.ctime)),
        FileColumn::Target => Column::text(
            column.field(),
            Needs::DETAILS | Needs::TARGET,
            |cells, it: &Details, column| {
                column.push_option(it.target.map(|target| cells.records.get(target)));
            },
        ),
        FileColumn::UserName | FileColumn::GroupName | FileColumn::Fileset => {
            Column::custom(column.field(), OWN, |cells| {
                Ok(new_null_array(&DataType::Utf8, cells.rows.len()))
            })
        }
        FileColumn::IsPrimary => Column::of(name, Needs::PRIMARY, |link: &NameRow| link.is_primary),
    }
}

/// A column that, for a striped directory, is made up from its shards.
fn merged<V: Value>(
    name: &str,
    needs: Needs,
    value: impl Fn(&Stat) -> V + Send + Sync + 'static,
) -> Column {
    Column::with_context(name, needs | Needs::MERGED, move |cells, inode: &InodeRow| {
        value(cells.records.client_stat(inode))
    })
}

fn paths(cells: &Cells) -> TextColumn {
    let parts = || cells.each().map(|link| cells.records.path_of(link));
    let bytes: usize = parts().map(|[directory, name]| directory.len() + name.len()).sum();
    let rows = cells.rows.len();
    let mut column = TextColumn::with_capacity(rows, bytes.div_ceil(rows.max(1)));
    for [directory, name] in parts() {
        column.push_with(|bytes| {
            bytes.extend_from_slice(directory);
            bytes.extend_from_slice(name);
        });
    }
    column
}

fn identity() -> Vec<Column> {
    let client_ino = Field::new("client_ino", DataType::Utf8, false);
    vec![
        Column::with_context("parent_fid", Needs::NAMES, |cells, link: &NameRow| {
            if cells.records.get(link.name).is_empty() { Fid::default() } else { link.parent }
        }),
        Column::with_context("mdt_index", OWN, |cells, inode: &InodeRow| {
            cells.mdts.at(inode.at.mdt).name.index.cast_signed()
        }),
        raw::device(),
        Column::of("ino", OWN, |inode: &InodeRow| i64::from(inode.at.inode)),
        Column::text(client_ino, Needs::FID, |_, inode: &InodeRow, column| {
            column.push(itoa::Buffer::new().format(inode.fid.client_inode()).as_bytes());
        }),
        Column::of("flags", OWN, |inode: &InodeRow| i64::from(inode.flags)),
        Column::of("btime", Needs::DETAILS, |it: &Details| it.birth_time.map(UtcTime)),
        Column::of("rdev_major", Needs::DETAILS, |it: &Details| {
            Some(it.device_number?.0.cast_signed())
        }),
        Column::of("rdev_minor", Needs::DETAILS, |it: &Details| {
            Some(it.device_number?.1.cast_signed())
        }),
    ]
}

/// These are NULL for all but files that have a layout.
fn layout() -> Vec<Column> {
    let needs = Needs::DETAILS | Needs::COMPONENTS;
    vec![
        Column::with_context("stripe_count", needs, |cells, it: &Details| {
            // A released file may keep the wish for all OSTs, which is -1.
            Some(i32::from(
                last_instantiated(cells, it)?.striping?.stripe_count.get().cast_signed(),
            ))
        }),
        Column::with_context("stripe_size", needs, |cells, it: &Details| {
            Some(i64::from(last_instantiated(cells, it)?.striping?.stripe_size.get()))
        }),
        Column::of("comp_count", needs, |it: &Details| {
            it.mirror_count.map(|_| it.components.len() as i32)
        }),
        Column::of("mirror_count", needs, |it: &Details| it.mirror_count.map(u32::cast_signed)),
        Column::of("mirror_state", needs, |it: &Details| {
            it.mirror_count.map(|_| i32::from(it.mirror_state))
        }),
        any_component("pattern", |it| it.striping.map_or(0, |it| it.pattern.get())),
        any_component("comp_flags", |it| it.entry.flags.get()),
        Column::custom(list_of("pools", DataType::Utf8), needs, pools),
        Column::custom(list_of("osts", DataType::Int32), Needs::DETAILS | Needs::OBJECTS, osts),
    ]
}

/// The bits that any of a file's components has.
fn any_component(name: &str, bits: fn(&ComponentRow) -> u32) -> Column {
    Column::with_context(name, Needs::DETAILS | Needs::COMPONENTS, move |cells, it: &Details| {
        let components = cells.records.components[it.components.clone()].iter();
        it.mirror_count.map(|_| i64::from(components.fold(0, |all, it| all | bits(it))))
    })
}

/// These are 0 for a directory that is not striped, and NULL for a foreign one and for any file.
fn directory_layout() -> [Column; 2] {
    let column = |name, value: fn(Lmv) -> u32| {
        Column::with_context(name, Needs::LMV, move |cells, inode: &InodeRow| {
            let value = cells.records.lmv_of(inode).map_or(0, value).cast_signed();
            (inode.is_directory() && !inode.is_foreign).then_some(value)
        })
    };
    [column("mdt_count", |lmv| lmv.stripe_count), column("mdt_hash", |lmv| lmv.hash_type & 0xFFFF)]
}

fn stored_state() -> Vec<Column> {
    let (som, hsm) = (Needs::DETAILS | Needs::SIZE, Needs::DETAILS | Needs::HSM);
    vec![
        Column::of("som_size", som, |it: &Details| i64::try_from(it.som?.size.get()).ok()),
        Column::of("som_blocks", som, |it: &Details| i64::try_from(it.som?.blocks.get()).ok()),
        Column::of("som_flags", som, |it: &Details| Some(i32::from(it.som?.flags.get()))),
        Column::custom(list_of("hsm_state", DataType::Utf8), hsm, hsm_state),
        Column::of("hsm_archive_id", hsm, |it: &Details| {
            i64::try_from(it.hsm?.archive_id.get()).ok().filter(|&id| id != 0)
        }),
    ]
}

fn last_instantiated<'a>(cells: &Cells<'a>, details: &Details) -> Option<&'a ComponentRow> {
    cells.records.components[details.components.clone()].iter().rfind(|it| it.is_instantiated)
}

fn list_of(name: &str, item: DataType) -> Field {
    Field::new_list(name, Field::new_list_field(item, true), true)
}

/// The distinct pools of all components.
fn pools(cells: &Cells) -> Result<ArrayRef> {
    let (mut lists, mut pools) = (ListBuilder::new(StringBuilder::new()), Vec::new());
    for details in cells.each::<Details>() {
        let components = &cells.records.components[details.components.clone()];
        let components = components.iter().filter(|_| details.mirror_count.is_some());
        pools.extend(components.filter_map(|it| Some(until_nul(it.pool.as_ref()?))));
        pools.sort_unstable();
        pools.dedup();
        pools.drain(..).for_each(|pool| lists.values().append_value(escape(pool)));
        lists.append(details.mirror_count.is_some());
    }
    Ok(Arc::new(lists.finish()))
}

/// The distinct OSTs of all objects.
fn osts(cells: &Cells) -> Result<ArrayRef> {
    let (mut lists, mut osts) = (ListBuilder::new(Int32Builder::new()), Vec::new());
    for details in cells.each::<Details>() {
        let objects = &cells.records.objects[details.objects.clone()];
        osts.clear();
        osts.extend(objects.iter().map(|it| it.object.ost.get().cast_signed()));
        osts.sort_unstable();
        osts.dedup();
        lists.values().append_slice(&osts);
        lists.append(details.mirror_count.is_some());
    }
    Ok(Arc::new(lists.finish()))
}

fn hsm_state(cells: &Cells) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for details in cells.each::<Details>() {
        lists.append_option(details.hsm.map(|hsm| {
            let flags = (0..).zip(Hsm::FLAG_NAMES);
            flags
                .filter(move |(bit, _)| hsm.flags.get() >> bit & 1 != 0)
                .map(|(_, name)| Some(name))
        }));
    }
    Ok(Arc::new(lists.finish()))
}
