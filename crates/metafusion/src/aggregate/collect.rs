//! Puts files in cells.

use datafusion::arrow::array::{
    Array, AsArray, BooleanArray, Int64Array, ListArray, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::{FilterBuilder, cast, take};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::exec_err;
use datafusion::dataframe::DataFrame;
use datafusion::error::Result;
use datafusion::logical_expr::{ExprSchemable, ident};
use metafusion_schema::FileColumn::{self, *};
use metafusion_schema::FileKind;

use super::ages::AgeBands;
use super::cells::{Cells, Numbers};
use super::interner::Keys;
use super::key;
use super::rollup::Shape;

pub const READ: [FileColumn; 12] =
    [Path, Type, IsPrimary, Uid, Gid, Projid, Fileset, Size, Blocks, Atime, Ctime, Mtime];

/// The name of a snapshot's column of tags.
pub const TAGS: &str = "tags";

fn is_list_of_texts(data_type: &DataType) -> bool {
    matches!(data_type, DataType::List(item) if *item.data_type() == DataType::Utf8)
}

/// The columns that a [`Collector`] reads, in the types of the `files` schema.
pub fn input(files: DataFrame) -> Result<DataFrame> {
    let column = |column: &FileColumn| {
        let typed = ident(column.name()).cast_to(column.field().data_type(), files.schema())?;
        Ok(typed.alias(column.name()))
    };
    let mut columns = READ.iter().map(column).collect::<Result<Vec<_>>>()?;
    let tags = files.schema().field_with_unqualified_name(TAGS);
    columns.extend(tags.is_ok_and(|it| is_list_of_texts(it.data_type())).then(|| ident(TAGS)));
    files.select(columns)
}

/// Which cells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Directories,
    Owners,
    Ages,
}

impl Family {
    pub const ALL: [Self; 3] = [Self::Directories, Self::Owners, Self::Ages];
}

/// Which of a batch's keys a row belongs to.
enum Place {
    Own(usize),
    Parent(usize),
}

pub struct Collector {
    max_depth: usize,
    /// The bands, and the time that they count from.
    ages: Option<(AgeBands, i64)>,
    /// By [`Family`].
    cells: [Cells; 3],
}

impl Collector {
    pub fn new(max_depth: usize, index: &Shape, ages: Option<&Shape>) -> Self {
        let ages = match ages {
            Some(Shape::Ages(bands, as_of)) => Some((bands.clone(), as_of.timestamp_micros())),
            _ => None,
        };
        let mut cells = [index.specs(), index.specs(), &[]].map(Cells::new);
        // The root has a row even if there is nothing in it.
        cells[Family::Directories as usize].find(&[b"/"]);
        Self { max_depth, ages, cells }
    }

    pub fn add(&mut self, files: &RecordBatch) -> Result<()> {
        let (directories, is_counted) = self.directories(files)?;
        let filter = FilterBuilder::new(&is_counted).optimize().build();
        let numbers = |column: FileColumn| -> Result<Int64Array> {
            let counted = cast(&filter.filter(&files[column.name()])?, &DataType::Int64)?;
            Ok(counted.as_primitive::<Int64Type>().clone())
        };
        let files_counted =
            [numbers(Size)?, numbers(Atime)?, numbers(Ctime)?, numbers(Mtime)?, numbers(Blocks)?];
        let ids = [numbers(Uid)?, numbers(Gid)?, numbers(Projid)?];
        let filesets = filter.filter(&files[Fileset.name()])?;

        let [by_directory, by_owners, by_age] = &mut self.cells;
        by_directory.add(&directories, &files_counted)?;
        let owners = filesets.as_string::<i32>().iter().enumerate();
        let owners = owners.map(|(row, fileset)| (ids.each_ref().map(|ids| at(ids, row)), fileset));
        let owners = find_runs(by_owners, owners, |(ids, fileset), out| {
            key::write_owners(ids, fileset, out)
        });
        by_owners.add(&owners, &files_counted)?;
        if let Some(tags) = files.column_by_name(TAGS).filter(|it| is_list_of_texts(it.data_type()))
        {
            add_tagged(by_owners, filter.filter(tags)?.as_list(), &files_counted)?;
        }

        let Some((bands, as_of)) = &self.ages else { return Ok(()) };
        let ages = directories.iter().enumerate().map(|(row, &directory)| {
            let times = [1, 2, 3].map(|time| at(&files_counted[time], row));
            (at(&ids[0], row), bands.band(times, *as_of), directory)
        });
        let ages = find_runs(by_age, ages, |(uid, band, directory), out| {
            out.extend(key::number(uid));
            out.push(band);
            out.extend_from_slice(by_directory.key(directory));
        });
        by_age.add(&ages, &files_counted)
    }

    /// Makes a cell for the directory of every row. Gives the cells of the rows that count, and
    /// which rows those are. Other inodes are only added to their directory's totals.
    fn directories(&mut self, files: &RecordBatch) -> Result<(Vec<usize>, BooleanArray)> {
        let [paths, kinds] = [Path, Type].map(|it| files[it.name()].as_string::<i32>());
        let (is_primary, mut others) = (files[IsPrimary.name()].as_boolean(), Vec::new());
        let (mut places, mut is_counted) = (Vec::with_capacity(paths.len()), Vec::new());
        let (mut keys, mut own_keys) = (Vec::new(), Keys::default());
        // Files mostly come by directory, so the last one is tried first.
        let (mut last, mut depth) = (&b"/"[..], 0);
        keys.push(last);
        for ((path, kind), is_primary) in paths.iter().zip(kinds).zip(is_primary) {
            let path = path.unwrap_or_default();
            if !path.starts_with('/') {
                return exec_err!("a path must start with a slash: '{path}'");
            }
            let path = path.as_bytes();
            let is_same = |rest| depth == self.max_depth || memchr::memchr(b'/', rest).is_none();
            if !path.strip_prefix(last).is_some_and(is_same) {
                (last, depth) = key::directory_of(path, self.max_depth);
                keys.push(last);
            }
            let mut place = Place::Parent(keys.len() - 1);
            if kind == Some("dir") && depth < self.max_depth && path.len() > last.len() {
                place = Place::Own(own_keys.len());
                own_keys.bytes.extend(path.iter().chain(b"/"));
                own_keys.end_key();
            }
            let counts = FileKind::counts_as_file(kind) && is_primary != Some(false);
            places.extend(counts.then_some(keys.len() - 1));
            others.extend(
                (!counts && is_primary != Some(false)).then_some((is_counted.len(), place)),
            );
            is_counted.push(counts);
        }
        let cells = &mut self.cells[Family::Directories as usize];
        let (own, found) = (cells.find(&own_keys.to_vec()), cells.find(&keys));
        let [sizes, blocks] = [Size, Blocks].map(|it| files[it.name()].as_primitive());
        for (row, place) in others {
            let cell = match place {
                Place::Own(at) => own[at],
                Place::Parent(at) => found[at],
            };
            cells.totals(cell).add_other(at(sizes, row), at(blocks, row));
        }
        Ok((places.into_iter().map(|place| found[place]).collect(), is_counted.into()))
    }

    pub fn bytes(&self, family: Family) -> usize {
        self.cells[family as usize].bytes()
    }

    /// Takes the cells of a family, in the order of their keys.
    pub fn take(
        &mut self,
        family: Family,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let cells = &mut self.cells[family as usize];
        if family == Family::Owners {
            let together = cells.take()?;
            cells.absorb(together, key::each_owner)?;
        }
        cells.drain()
    }

    pub fn cells(&mut self, family: Family) -> &mut Cells {
        &mut self.cells[family as usize]
    }
}

/// Adds each file to the cell of each of its tags.
fn add_tagged(cells: &mut Cells, tags: &ListArray, files: &Numbers) -> Result<()> {
    let (names, mut rows, mut tagged) = (tags.values().as_string::<i32>(), Vec::new(), Vec::new());
    for (row, ends) in (0..).zip(tags.value_offsets().windows(2)) {
        for at in (ends[0] as usize..ends[1] as usize).filter(|&at| names.is_valid(at)) {
            rows.push(row);
            tagged.push(names.value(at));
        }
    }
    let (rows, mut chosen) = (UInt32Array::from(rows), files.clone());
    for column in &mut chosen {
        *column = take(column, &rows, None)?.as_primitive().clone();
    }
    let found = find_runs(cells, tagged.into_iter(), key::write_tag);
    cells.add(&found, &chosen)
}

/// The cell of each item. A key is written only for an item that differs from the last.
fn find_runs<T: Copy + PartialEq>(
    cells: &mut Cells,
    items: impl Iterator<Item = T>,
    write_key: impl Fn(T, &mut Vec<u8>),
) -> Vec<usize> {
    let (mut keys, mut last) = (Keys::default(), None);
    let place = |item| {
        if last.replace(item) != Some(item) {
            write_key(item, &mut keys.bytes);
            keys.end_key();
        }
        keys.len() - 1
    };
    let places: Vec<_> = items.map(place).collect();
    let found = cells.find(&keys.to_vec());
    places.into_iter().map(|place| found[place]).collect()
}

#[inline]
pub fn at(numbers: &Int64Array, row: usize) -> Option<i64> {
    numbers.is_valid(row).then(|| numbers.value(row))
}
