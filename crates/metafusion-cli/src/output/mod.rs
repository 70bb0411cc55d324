//! Prints results as they come. Batches are turned into text on all cores.

mod cell;
mod delimited;
mod table;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use indicatif::ProgressBar;
use metafusion::extension::on_all_cores;

pub use self::table::printable;
use self::table::{Rows, TablePrinter};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns, for people
    #[default]
    Table,
    /// RFC 4180 with a header; NULL is empty and lists are JSON
    Csv,
    /// One array of objects
    Json,
    /// One object on each line
    Ndjson,
    /// A table in which our own columns have readable sizes, and names for ids.
    #[value(skip)]
    Readable,
}

impl Format {
    /// The format of a job's result. In one from SQL, the user decides what each column shows.
    pub fn for_jobs(self) -> Self {
        if self == Self::Table { Self::Readable } else { self }
    }

    fn is_table(self) -> bool {
        matches!(self, Self::Table | Self::Readable)
    }
}

/// Writes a line to standard error. It may hold names from a disk, which must not steer the
/// terminal.
pub fn tell(message: impl Display) {
    let lines: Vec<_> =
        message.to_string().lines().map(|line| printable(line).into_owned()).collect();
    let _ = writeln!(io::stderr(), "metafusion: {}", lines.join("\n"));
}

pub fn to_standard_output(text: &[u8], bar: &ProgressBar) -> Result<()> {
    let mut out = io::stdout().lock();
    if !text.is_empty() && out.is_terminal() {
        bar.finish_and_clear();
    }
    out.write_all(text).and_then(|()| out.flush()).map_err(Error::Output)
}

pub async fn print(
    rows: SendableRecordBatchStream,
    ctx: &SessionContext,
    format: Format,
    bar: ProgressBar,
) -> Result<()> {
    if format.is_table() || !io::stdout().is_terminal() {
        return write_with(rows, ctx, format, |text| to_standard_output(text, &bar)).await;
    }
    let escaped = |text: &[u8]| {
        String::from_utf8_lossy(text).split('\n').map(printable).collect::<Vec<_>>().join("\n")
    };
    write_with(rows, ctx, format, |text| to_standard_output(escaped(text).as_bytes(), &bar)).await
}

/// Prints a few rows that need no plan.
pub fn print_batch(rows: &RecordBatch, format: Format, bar: &ProgressBar) -> Result<()> {
    let text = if format.is_table() {
        let mut printer = TablePrinter::new(rows.schema_ref());
        [printer.add(Rows::new(rows, format)?), printer.finish()].concat()
    } else {
        let (opening, text) =
            (delimited::opening(rows.schema_ref(), format), delimited::rows(rows, format)?);
        [
            &opening[..],
            if text.is_empty() { &[] } else { delimited::as_first(&text, format) },
            delimited::closing(format),
        ]
        .concat()
    };
    to_standard_output(&text, bar)
}

/// Prints rows that follow those of an earlier call. CSV has its header only once.
pub fn print_more(rows: &RecordBatch, format: Format, bar: &ProgressBar) -> Result<()> {
    match format {
        Format::Csv => to_standard_output(&delimited::rows(rows, format)?, bar),
        _ => print_batch(rows, format, bar),
    }
}

/// Gives `write` the text of the rows, a piece at a time.
pub async fn write_with(
    batches: SendableRecordBatchStream,
    ctx: &SessionContext,
    format: Format,
    mut write: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (schema, threads) = (batches.schema(), ctx.state_ref().read().config().target_partitions());
    if format.is_table() {
        let mut rows = on_all_cores(batches, threads, move |batch| Rows::new(&batch, format));
        let mut printer = TablePrinter::new(&schema);
        while let Some(rows) = rows.try_next().await? {
            write(&printer.add(rows))?;
        }
        return write(&printer.finish());
    }

    let mut texts = on_all_cores(batches, threads, move |batch| delimited::rows(&batch, format));
    // The opening waits for the first rows, so that a query that fails at once prints nothing.
    let mut opening = Some(delimited::opening(&schema, format));
    while let Some(text) = texts.try_next().await? {
        match opening.take_if(|_| !text.is_empty()) {
            Some(opening) => write(&[&opening, delimited::as_first(&text, format)].concat())?,
            None => write(&text)?,
        }
    }
    write(&[opening.unwrap_or_default(), delimited::closing(format).into()].concat())
}

pub fn print_text(text: &str) -> Result<()> {
    std::io::stdout().write_all(text.as_bytes()).map_err(Error::Output)
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
