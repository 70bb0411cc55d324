//! What a user should know before acting on a list.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use metafusion::Monitor;

use crate::output::counted;
use crate::{Error, Result};

#[derive(Default)]
pub struct Doubts {
    /// Rows that a test could not judge.
    pub undecided: u64,
    /// Files that passed a test of time without their OSTs.
    lagging: u64,
    /// Paths that a reader of lines would take for two.
    broken: u64,
}

impl Doubts {
    /// Fails for a path that leads out of the source, which only a listing can hold.
    pub fn of(rows: &RecordBatch, prints_lines: bool) -> Result<Self> {
        let paths = rows["path"].as_string::<i32>();
        let holds = |text: &[u8]| memchr::memmem::find(paths.value_data(), text).is_some();
        let climbs = |path: &&str| path.split('/').any(|name| name == "..");
        if holds(b"/..")
            && let Some(path) = paths.iter().flatten().find(climbs)
        {
            return Err(Error::Refused(format!("the source has a path that holds ..: {path:?}")));
        }
        let mut doubts = Self::default();
        if prints_lines && holds(b"\n") {
            doubts.broken = paths.iter().flatten().filter(|it| it.contains('\n')).count() as u64;
        }
        if let Some(sources) = rows.column_by_name("size_source") {
            let sources = sources.as_string::<i32>().iter();
            doubts.lagging = sources.filter(|&it| it != Some("exact")).count() as u64;
        }
        Ok(doubts)
    }

    pub fn add(&mut self, other: &Self) {
        self.undecided += other.undecided;
        self.lagging += other.lagging;
        self.broken += other.broken;
    }

    pub fn tell(&self, monitor: &Monitor) {
        for (count, doubt) in [
            (
                self.undecided,
                "could not be judged, for want of a size or another value, and will be missing",
            ),
            (
                self.lagging,
                "judged by the MDT's times alone may have been used since; give every OST",
            ),
            (self.broken, "with a newline in the path will read as two lines; use -print0"),
        ] {
            if count > 0 {
                monitor.notice(format!("{} {doubt}", counted(count, "file")));
            }
        }
    }
}

/// The SQL function `was_read(path)`: false for a directory whose entries the query has missed so far.
pub fn was_read(monitor: Monitor) -> ScalarUDF {
    let test = move |arguments: &[ColumnarValue]| {
        let paths = cast(&ColumnarValue::values_to_arrays(arguments)?[0], &DataType::Utf8)?;
        let report = monitor.report();
        let missed: Option<std::collections::HashSet<_>> =
            report.unreadable.iter().map(|it| it.part.directory()).collect();
        let missed = missed.filter(|_| report.unreadable_count == report.unreadable.len() as u64);
        let was_read =
            |path: &str| missed.as_ref().is_some_and(|it| !it.contains(path.trim_end_matches('/')));
        let flags = BooleanArray::from_unary(paths.as_string::<i32>(), was_read);
        Ok(ColumnarValue::Array(Arc::new(flags)))
    };
    create_udf(
        "was_read",
        vec![DataType::Utf8],
        DataType::Boolean,
        Volatility::Volatile,
        Arc::new(test),
    )
}
