//! Each source against answers from outside it.

mod gufi;
mod listing;
mod walk;

use arrow_array::RecordBatch;
use arrow_cast::cast;
use arrow_cast::display::array_value_to_string;
use arrow_schema::DataType;
use metafusion_schema::text::unescape;
use metafusion_schema::{Monitor, Projection, Report};
use metafusion_sources::{Request, Result, Scope, Source};
use metafusion_testkit::{Row, percent_encode};

/// The rows, read on three threads and written as the recorded answers are: names percent-encoded,
/// times in seconds and NULL empty. `columns` are apart by spaces.
fn read_within(
    source: &dyn Source,
    columns: &str,
    scope: Scope,
) -> Result<(Vec<Vec<String>>, Report)> {
    let schema = Projection::schema_with(&source.own_columns());
    let projection = Projection::new(
        &schema,
        columns.split(' ').map(|name| schema.index_of(name).unwrap()).collect(),
    )?;
    let monitor = Monitor::default();
    let reading = source.start(Request {
        projection,
        scope,
        share: None,
        batch_rows: 100,
        monitor: monitor.clone(),
    })?;
    let batches: Vec<Result<Vec<RecordBatch>>> = std::thread::scope(|threads| {
        let readers = [(); 3].map(|()| reading.clone().reader());
        let threads = readers.map(|mut reader| {
            threads.spawn(move || std::iter::from_fn(|| reader.next_batch().transpose()).collect())
        });
        threads.map(|thread| thread.join().unwrap()).into()
    });
    let mut rows = Vec::new();
    for batch in batches.into_iter().collect::<Result<Vec<_>>>()?.concat() {
        let first = rows.len();
        rows.resize(first + batch.num_rows(), Vec::new());
        for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
            let is_time = matches!(field.data_type(), DataType::Timestamp(..));
            let column = if is_time { cast(column, &DataType::Int64)? } else { column.clone() };
            for (index, row) in rows[first..].iter_mut().enumerate() {
                let text = array_value_to_string(&column, index)?;
                row.push(match text.parse::<i64>() {
                    Ok(time) if is_time => time.div_euclid(1_000_000).to_string(),
                    _ => percent_encode(&unescape(&text)).replace("%20", " "),
                });
            }
        }
    }
    rows.sort();
    Ok((rows, monitor.take_report()))
}

#[track_caller]
fn read(source: &dyn Source, columns: &str) -> Vec<Vec<String>> {
    let (rows, report) = read_within(source, columns, Scope::default()).unwrap();
    assert_eq!(report, Report::default());
    rows
}

#[track_caller]
fn error(source: &dyn Source) -> String {
    read_within(source, "path", Scope::default()).unwrap_err().to_string()
}

fn pick<'a>(rows: impl IntoIterator<Item = &'a Row>, columns: &str) -> Vec<Vec<String>> {
    rows.into_iter().map(|row| columns.split(' ').map(|name| row[name].clone()).collect()).collect()
}

fn type_name(letter: &str) -> String {
    let names = [("f", "file"), ("d", "dir"), ("l", "link"), ("p", "fifo"), ("s", "sock")];
    names.iter().find(|it| it.0 == letter).unwrap().1.into()
}
