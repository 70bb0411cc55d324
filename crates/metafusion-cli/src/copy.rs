//! Makes `COPY` all or nothing. DataFusion would finish the file with the rows before a failure.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast};
use tempfile::TempDir;

use crate::{Error, Result};

/// A hidden folder beside the target, which is removed when dropped.
pub struct Staging {
    folder: TempDir,
    destination: PathBuf,
}

impl Staging {
    /// Points `copy` at a new staging folder, if its target is local.
    pub fn redirect(copy: &mut CopyTo) -> Result<Option<Self>> {
        let url = copy.output_url.strip_prefix("file://").unwrap_or(&copy.output_url);
        if url.contains("://") {
            return Ok(None);
        }
        let failed = |cause| Error::Copy { path: url.into(), cause };
        let target = std::path::absolute(url).map_err(failed)?;
        let (destination, name) = match target.parent().zip(target.file_name()) {
            Some(parts) if !url.ends_with('/') && !target.is_dir() => parts,
            _ => (&*target, "".as_ref()),
        };
        fs::create_dir_all(destination).map_err(failed)?;
        let folder = TempDir::with_prefix_in(".metafusion-", destination).map_err(failed)?;
        copy.output_url = folder.path().join(name).to_string_lossy().into_owned();
        Ok(Some(Self { folder, destination: destination.into() }))
    }

    /// Moves what was written into place.
    pub fn publish(self) -> Result<()> {
        move_contents(self.folder.path(), &self.destination)
            .map_err(|cause| Error::Copy { path: self.destination, cause })
    }
}

fn move_contents(from: &Path, to: &Path) -> io::Result<()> {
    fs::read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        let target = to.join(entry.file_name());
        match entry.file_type()?.is_dir() && target.is_dir() {
            true => move_contents(&entry.path(), &target),
            false => fs::rename(entry.path(), target),
        }
    })
}

/// Turns lists into text for CSV, whose writer refuses them.
pub fn flatten_for_csv(copy: &mut CopyTo) -> Result<()> {
    if copy.file_type.get_ext() == "csv" {
        let columns = copy.input.schema().iter().map(|(table, field)| {
            let column = Expr::Column(Column::from((table, field)));
            match field.data_type() {
                DataType::List(_) => cast(column, DataType::Utf8).alias(field.name()),
                _ => column,
            }
        });
        let input = LogicalPlanBuilder::from(Arc::clone(&copy.input));
        copy.input = Arc::new(input.project(columns)?.build()?);
    }
    Ok(())
}
