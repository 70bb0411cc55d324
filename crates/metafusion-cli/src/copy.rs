//! Makes `COPY` all or nothing. DataFusion would finish the file with the rows before a failure.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast};

use crate::staging::Staging;
use crate::{Error, Result};

/// Points `copy` at a new staging folder, if its target is local. Gives what publishes it.
pub fn redirect(copy: &mut CopyTo) -> Result<Option<impl FnOnce() -> Result<()> + use<>>> {
    let url = copy.output_url.strip_prefix("file://").unwrap_or(&copy.output_url).to_owned();
    if url.contains("://") {
        return Ok(None);
    }
    let is_folder = url.ends_with('/');
    let target = std::path::absolute(&url);
    let failed = move |cause| Error::Copy { path: url.as_str().into(), cause };
    let target = target.map_err(&failed)?;
    let (destination, name) = match target.parent().zip(target.file_name()) {
        Some(parts) if !is_folder && !target.is_dir() => parts,
        _ => (&*target, "".as_ref()),
    };
    let staging = Staging::new(destination).map_err(&failed)?;
    copy.output_url = staging.path().join(name).to_string_lossy().into_owned();
    Ok(Some(move || staging.publish().map_err(failed)))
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
