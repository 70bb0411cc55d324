//! Paths that an export lists more than once, as when two listings overlap.

use datafusion::arrow::array::{AsArray, RecordBatch};

use crate::compare::{keys, retain};
use crate::{Error, Result};

/// A listing itself changes the first, and the second differs between the repeats of a hard link.
const MAY_DIFFER: [&str; 2] = ["atime", "is_primary"];

/// The positions of the rows that have the path of the row before.
pub fn repeats(rows: &RecordBatch) -> impl Iterator<Item = usize> {
    let paths = keys(rows);
    (1..rows.num_rows()).filter(|&at| paths.value(at - 1) == paths.value(at))
}

/// One row for each path. It fails if the rows of a path disagree, as either may be the true one.
pub fn once_each(rows: RecordBatch) -> Result<RecordBatch> {
    let repeats: Vec<_> = repeats(&rows).collect();
    if repeats.is_empty() {
        return Ok(rows);
    }
    let (mut is_kept, mut kept) = (vec![true; rows.num_rows()], 0);
    let is_primary = rows["is_primary"].as_boolean();
    for at in repeats {
        let columns = rows.schema_ref().fields().iter().zip(rows.columns());
        let mut compared = columns.filter(|it| !MAY_DIFFER.contains(&it.0.name().as_str()));
        if let Some((field, _)) = compared.find(|it| *it.1.slice(at - 1, 1) != *it.1.slice(at, 1)) {
            return Err(Error::refused(format!(
                "{} is listed twice, with another {}. Listings that overlap must be stored one after another, \
                 as --new-listings does. To keep both rows, name the source with --skip-bad-records",
                keys(&rows).value(at),
                field.name()
            )));
        }
        if is_kept[at - 1] {
            kept = at - 1;
        }
        match is_primary.value(at) && !is_primary.value(kept) {
            true => is_kept[kept] = false,
            false => is_kept[at] = false,
        }
    }
    retain(&rows, |at| is_kept[at])
}
