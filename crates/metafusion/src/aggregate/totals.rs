//! The exact counts and sums of a set of files.

use std::ops::AddAssign;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, Int64Type};

/// Wide enough for 2^54 files of 2^63 blocks.
const BYTES: DataType = DataType::Decimal128(38, 0);
const BLOCK_BYTES: i128 = 512;

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    files: i64,
    /// Of sizes, and of allocated bytes.
    sums: [i128; 2],
    unknown: [i64; 2],
    /// The inodes that are neither files nor links.
    others: i64,
    other_sums: [i128; 2],
    is_other_unknown: [bool; 2],
}

impl Totals {
    pub const COLUMNS: usize = 8;
    /// The columns after these are of other inodes, which only directories count.
    pub const FILE_COLUMNS: usize = 5;

    #[inline]
    pub fn add_file(&mut self, size: Option<i64>, blocks: Option<i64>) {
        self.files += 1;
        self.sums[0] += i128::from(size.unwrap_or(0));
        self.sums[1] += i128::from(blocks.unwrap_or(0)) * BLOCK_BYTES;
        self.unknown[0] += i64::from(size.is_none());
        self.unknown[1] += i64::from(blocks.is_none());
    }

    pub fn add_other(&mut self, size: Option<i64>, blocks: Option<i64>) {
        self.others += 1;
        self.other_sums[0] += i128::from(size.unwrap_or(0));
        self.other_sums[1] += i128::from(blocks.unwrap_or(0)) * BLOCK_BYTES;
        self.is_other_unknown[0] |= size.is_none();
        self.is_other_unknown[1] |= blocks.is_none();
    }

    pub fn fields() -> [Field; Self::COLUMNS] {
        [
            Field::new("file_count", DataType::Int64, false),
            Field::new("size_total", BYTES, true),
            Field::new("allocated_total", BYTES, true),
            Field::new("size_unknown", DataType::Int64, false),
            Field::new("blocks_unknown", DataType::Int64, false),
            Field::new("other_count", DataType::Int64, true),
            Field::new("other_size", BYTES, true),
            Field::new("other_allocated", BYTES, true),
        ]
    }

    /// A sum is NULL where there are files, and it is known for none of them.
    pub fn columns(rows: &[Self]) -> [ArrayRef; Self::COLUMNS] {
        let counts = |count: &dyn Fn(&Self) -> i64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(rows.iter().map(count)))
        };
        let sums = |of: usize| -> ArrayRef {
            let sum = |it: &Self| (it.unknown[of] < it.files.max(1)).then_some(it.sums[of]);
            Arc::new(Decimal128Array::from_iter(rows.iter().map(sum)).with_data_type(BYTES))
        };
        let other_sums = |of: usize| -> ArrayRef {
            let sum = |it: &Self| (!it.is_other_unknown[of]).then_some(it.other_sums[of]);
            Arc::new(Decimal128Array::from_iter(rows.iter().map(sum)).with_data_type(BYTES))
        };
        [
            counts(&|it| it.files),
            sums(0),
            sums(1),
            counts(&|it| it.unknown[0]),
            counts(&|it| it.unknown[1]),
            counts(&|it| it.others),
            other_sums(0),
            other_sums(1),
        ]
    }

    /// Reads what [`Self::columns`] gave.
    pub fn read(columns: &[ArrayRef]) -> Vec<Self> {
        let [files, sizes, blocks, others] =
            [0, 3, 4, 5].map(|at| columns[at].as_primitive::<Int64Type>());
        let other_sums = [6, 7].map(|at| columns[at].as_primitive::<Decimal128Type>());
        let sums = [1, 2].map(|at| columns[at].as_primitive::<Decimal128Type>());
        let sums = sums[0].iter().zip(sums[1]).enumerate();
        let totals = sums.map(|(row, (size, allocated))| Self {
            files: files.value(row),
            sums: [size.unwrap_or(0), allocated.unwrap_or(0)],
            unknown: [sizes.value(row), blocks.value(row)],
            others: others.value(row),
            other_sums: other_sums.map(|it| if it.is_null(row) { 0 } else { it.value(row) }),
            is_other_unknown: other_sums.map(|it| it.is_null(row)),
        });
        totals.collect()
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.files += other.files;
        self.others += other.others;
        for of in 0..2 {
            self.sums[of] += other.sums[of];
            self.unknown[of] += other.unknown[of];
            self.other_sums[of] += other.other_sums[of];
            self.is_other_unknown[of] |= other.is_other_unknown[of];
        }
    }
}
