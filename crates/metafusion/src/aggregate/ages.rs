//! The table of files and bytes by directory, owner and age.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::{ArrayRef, Int64Array, StringArray, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::plan_err;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use super::key::{self, NUMBER_BYTES};

/// A key is the owner, a byte for the band, and the directory.
pub const KEY_HEAD: usize = NUMBER_BYTES + 1;
const UNKNOWN_BAND: u8 = u8::MAX;
const MAX_EDGES: usize = 100;
const DAY: i64 = 86_400_000_000;

/// The time that gives a file its age.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum AgeBy {
    /// The later of `atime` and `mtime`, or the one that is known.
    #[default]
    LastUse,
    /// `atime`.
    Atime,
    /// `mtime`.
    Mtime,
    /// `ctime`.
    Ctime,
}

/// Divides files by their age.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgeBands {
    by: AgeBy,
    /// The first day of each band but the first.
    edges: Vec<u32>,
}

impl AgeBands {
    /// The ages at which the program's bands meet, unless it is told others.
    pub const DEFAULT_DAYS: [u32; 6] = [30, 90, 180, 365, 730, 1825];

    /// Bands that meet at these ages in days, in any order. There can be 100.
    pub fn new(by: AgeBy, days: impl IntoIterator<Item = u32>) -> Result<Self> {
        let mut edges: Vec<_> = days.into_iter().filter(|&days| days > 0).collect();
        edges.sort_unstable();
        edges.dedup();
        match edges.len() {
            ..=MAX_EDGES => Ok(Self { by, edges }),
            count => plan_err!("{count} age bands are too many: the limit is {MAX_EDGES}"),
        }
    }

    /// A time after `as_of` is in the first band.
    #[inline]
    pub(super) fn band(&self, [atime, ctime, mtime]: [Option<i64>; 3], as_of: i64) -> u8 {
        let time = match self.by {
            AgeBy::LastUse => atime.max(mtime),
            AgeBy::Atime => atime,
            AgeBy::Mtime => mtime,
            AgeBy::Ctime => ctime,
        };
        let days = time.map(|time| as_of.saturating_sub(time) / DAY);
        days.map_or(UNKNOWN_BAND, |days| {
            self.edges.partition_point(|&it| i64::from(it) <= days) as u8
        })
    }

    /// The columns of [`fields`].
    pub(super) fn columns(&self, keys: &[&[u8]], as_of: DateTime<Utc>) -> Vec<ArrayRef> {
        let range = |key: &&[u8]| {
            let band = usize::from(Some(key[NUMBER_BYTES]).filter(|&it| it != UNKNOWN_BAND)?);
            let from = band.checked_sub(1).map_or(0, |before| self.edges[before]);
            Some((i64::from(from), self.edges.get(band).map(|&to| i64::from(to))))
        };
        let label = |(from, to): (i64, Option<i64>)| match to {
            Some(to) => format!("{from}-{to}d"),
            None => format!("{from}d+"),
        };
        let as_of = TimestampMicrosecondArray::from_value(as_of.timestamp_micros(), keys.len());
        vec![
            Arc::new(StringArray::from_iter_values(
                keys.iter().map(|it| key::path(&it[KEY_HEAD..])),
            )),
            Arc::new(Int64Array::from_iter(keys.iter().map(|it| key::read_number(it)))),
            Arc::new(StringArray::from_iter(keys.iter().map(|it| range(it).map(label)))),
            Arc::new(Int64Array::from_iter(keys.iter().map(|it| Some(range(it)?.0)))),
            Arc::new(Int64Array::from_iter(keys.iter().map(|it| range(it)?.1))),
            Arc::new(as_of.with_data_type(metafusion_schema::time_type())),
        ]
    }
}

/// The columns that come before the totals.
pub fn fields() -> Vec<Field> {
    vec![
        Field::new("dir", DataType::Utf8, false),
        Field::new("uid", DataType::Int64, true),
        Field::new("age_band", DataType::Utf8, true),
        Field::new("min_age_days", DataType::Int64, true),
        Field::new("max_age_days", DataType::Int64, true),
        Field::new("as_of", metafusion_schema::time_type(), false),
    ]
}
