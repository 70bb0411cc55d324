//! How a column is declared: its name, what must be decoded for it, and its value in one row.
//! The Arrow type follows from the Rust type of that value.

use std::sync::Arc;

use arrow_array::types::{
    Int32Type, Int64Type, TimestampMicrosecondType, TimestampNanosecondType, UInt8Type, UInt16Type,
    UInt32Type, UInt64Type,
};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use metafusion_schema::text::escape;
use metafusion_schema::{FileKind, SizeSource, TextColumn, UTC, short_texts, time_type, words};

use crate::records::{
    ComponentRow, Details, InodeRow, NameRow, Needs, ObjectRow, Records, StripeRow, StripeSource,
    XattrHome, XattrRow,
};
use crate::{Fid, Mdts, Result};

/// The rows that a column is built for.
pub struct Cells<'a> {
    pub mdts: &'a Mdts,
    pub records: &'a Records,
    /// For each row, its inode's position in the records.
    pub inodes: &'a [u32],
    /// For each row, its position among the records of the table's own kind.
    pub rows: &'a [u32],
}

impl<'a> Cells<'a> {
    /// The record of kind `R` behind each row.
    #[inline]
    pub fn each<R: Record>(&self) -> impl ExactSizeIterator<Item = &'a R> + use<'a, R> {
        let (all, positions) = R::select(self);
        positions.iter().map(move |&position| &all[position as usize])
    }
}

/// A kind of record that columns are taken from.
pub trait Record: Sized + 'static {
    fn select<'a>(cells: &Cells<'a>) -> (&'a [Self], &'a [u32]);
}

macro_rules! records {
    ($($record:ty: $all:ident by $positions:ident,)*) => {$(
        impl Record for $record {
            #[inline]
            fn select<'a>(cells: &Cells<'a>) -> (&'a [Self], &'a [u32]) {
                (&cells.records.$all, cells.$positions)
            }
        }
    )*};
}

records! {
    InodeRow: inodes by inodes,
    Details: details by inodes,
    NameRow: names by rows,
    ComponentRow: components by rows,
    ObjectRow: objects by rows,
    StripeRow: stripes by rows,
    XattrRow: xattrs by rows,
}

type Build = dyn Fn(&Cells) -> Result<ArrayRef> + Send + Sync;

pub struct Column {
    pub field: FieldRef,
    pub needs: Needs,
    pub build: Box<Build>,
}

impl Column {
    /// A column whose value is a function of one record.
    pub fn of<R: Record, V: Value>(
        name: &str,
        needs: Needs,
        value: impl Fn(&R) -> V + Send + Sync + 'static,
    ) -> Self {
        Self::with_context(name, needs, move |_, record| value(record))
    }

    /// A column whose value also draws on other records, or on the devices.
    pub fn with_context<R: Record, V: Value>(
        name: &str,
        needs: Needs,
        value: impl Fn(&Cells, &R) -> V + Send + Sync + 'static,
    ) -> Self {
        Self::custom(Field::new(name, V::data_type(), V::NULLABLE), needs, move |cells| {
            V::collect(cells.each().map(|record| value(cells, record)))
        })
    }

    /// A column of names. `write` adds one value, or one NULL.
    pub fn text<R: Record>(
        field: Field,
        needs: Needs,
        write: impl Fn(&Cells, &R, &mut TextColumn) + Send + Sync + 'static,
    ) -> Self {
        Self::custom(field, needs, move |cells| {
            let mut column = TextColumn::with_capacity(cells.inodes.len(), 32);
            cells.each().for_each(|record| write(cells, record, &mut column));
            Ok(Arc::new(column.finish()?))
        })
    }

    /// A column that names the device at a position in the list of MDTs.
    pub fn device<R: Record>(
        name: &str,
        needs: Needs,
        nullable: bool,
        position: impl Fn(&R) -> Option<u16> + Send + Sync + 'static,
    ) -> Self {
        Self::custom(Field::new(name, DataType::Utf8, nullable), needs, move |cells| {
            let name = |at: Option<u16>| at.map(|at| cells.mdts.at(at).device.as_bytes());
            let first = cells.each().next().and_then(&position);
            if let Some(name) = name(first)
                && cells.each().all(|record| position(record) == first)
            {
                return Ok(Arc::new(StringArray::new_repeated(escape(name), cells.rows.len())));
            }
            let mut column = TextColumn::with_capacity(cells.rows.len(), 32);
            cells.each().for_each(|record| column.push_option(name(position(record))));
            Ok(Arc::new(column.finish()?))
        })
    }

    pub fn custom(
        field: Field,
        needs: Needs,
        build: impl Fn(&Cells) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self { field: field.into(), needs, build: Box::new(build) }
    }

    /// How dear it is to build, so that filters on cheap columns can run first.
    pub fn cost(&self) -> u8 {
        match self.field.data_type() {
            _ if self.needs.any(Needs::PATHS | Needs::PRIMARY) => 4,
            _ if self.needs.are_own_fields() => 0,
            DataType::Utf8 | DataType::List(_) => 2,
            _ => 1,
        }
    }
}

/// The value of a column in one row.
pub trait Value: Sized {
    const NULLABLE: bool = false;

    fn data_type() -> DataType;

    fn collect(values: impl ExactSizeIterator<Item = Self>) -> Result<ArrayRef>;
}

/// Seconds since 1970, shown without a time zone.
#[derive(Clone, Copy)]
pub struct Time(pub i64);

/// Seconds since 1970, shown in UTC.
#[derive(Clone, Copy)]
pub struct UtcTime(pub i64);

/// Nanoseconds since 1970, shown in UTC.
#[derive(Clone, Copy)]
pub struct Instant(pub i64);

macro_rules! primitives {
    ($($value:ty: $arrow:ty, $data_type:expr, $native:expr;)*) => {$(
        impl Value for $value {
            fn data_type() -> DataType {
                $data_type
            }

            #[inline]
            fn collect(values: impl ExactSizeIterator<Item = Self>) -> Result<ArrayRef> {
                Ok(primitive::<$arrow>(values.map($native).collect(), None, $data_type))
            }
        }

        impl Value for Option<$value> {
            const NULLABLE: bool = true;

            fn data_type() -> DataType {
                $data_type
            }

            #[inline]
            fn collect(values: impl ExactSizeIterator<Item = Self>) -> Result<ArrayRef> {
                let mut known = vec![false; values.len()];
                let natives = values.zip(&mut known).map(|(value, known)| {
                    *known = value.is_some();
                    value.map_or(0, $native)
                });
                let natives = natives.collect();
                let nulls = known.contains(&false).then(|| NullBuffer::new(pack(&known)));
                Ok(primitive::<$arrow>(natives, nulls, $data_type))
            }
        }
    )*};
}

primitives! {
    u8: UInt8Type, DataType::UInt8, |value| value;
    u16: UInt16Type, DataType::UInt16, |value| value;
    u32: UInt32Type, DataType::UInt32, |value| value;
    u64: UInt64Type, DataType::UInt64, |value| value;
    i32: Int32Type, DataType::Int32, |value| value;
    i64: Int64Type, DataType::Int64, |value| value;
    Time: TimestampMicrosecondType, DataType::Timestamp(TimeUnit::Microsecond, None), |time| time.0 * 1_000_000;
    UtcTime: TimestampMicrosecondType, time_type(), |time| time.0 * 1_000_000;
    Instant: TimestampNanosecondType, DataType::Timestamp(TimeUnit::Nanosecond, Some(UTC.into())), |time| time.0;
}

fn pack(bits: &[bool]) -> BooleanBuffer {
    BooleanBuffer::collect_bool(bits.len(), |at| bits[at])
}

fn primitive<T: ArrowPrimitiveType>(
    values: Vec<T::Native>,
    nulls: Option<NullBuffer>,
    data_type: DataType,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type))
}

impl Value for bool {
    fn data_type() -> DataType {
        DataType::Boolean
    }

    fn collect(values: impl ExactSizeIterator<Item = Self>) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::new(pack(&values.collect::<Vec<_>>()), None)))
    }
}

/// A FID of all zeros stands for NULL.
impl Value for Fid {
    const NULLABLE: bool = true;

    fn data_type() -> DataType {
        DataType::Utf8
    }

    #[inline]
    fn collect(values: impl ExactSizeIterator<Item = Self>) -> Result<ArrayRef> {
        let write =
            |fid: Self, out: &mut _| if fid == Self::default() { 0 } else { fid.write(out) };
        Ok(Arc::new(short_texts::<_, { Self::TEXT_ROOM }>(values, write)))
    }
}

macro_rules! word_values {
    ($($value:ty),*) => {$(
        impl Value for $value {
            fn data_type() -> DataType {
                DataType::Utf8
            }

            #[inline]
            fn collect(values: impl ExactSizeIterator<Item = Self>) -> Result<ArrayRef> {
                Ok(Arc::new(words(&Self::NAMES, values.map(|it| it as usize))))
            }
        }
    )*};
}

word_values!(FileKind, SizeSource, StripeSource, XattrHome);
