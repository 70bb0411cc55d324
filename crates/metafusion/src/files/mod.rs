//! GUFI, listings, directories and buckets as the `files` table.

mod bucket;
mod primary;
mod provider;
mod source;
pub mod store;

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use metafusion_sources::{Gufi, Listing, Walk};

pub use self::primary::{HardLinks, Identity, can_have_other_names};
pub use self::provider::{FilesTable, max_depth};
use crate::arguments::TableFunction;
use crate::to_datafusion;

pub fn register(ctx: &SessionContext) {
    TableFunction::register(ctx, "gufi_files", &["path", "skip_bad_records"], |arguments| {
        let skips_bad = arguments.boolean("skip_bad_records")?.unwrap_or(false);
        Ok(Arc::new(FilesTable::from(
            Gufi::new(arguments.text("path")?).skip_bad_records(skips_bad),
        )))
    });
    TableFunction::register(
        ctx,
        "listing_files",
        &["path", "layout", "skip_bad_records"],
        |arguments| {
            let layout = arguments.text("layout")?.parse().map_err(to_datafusion)?;
            let skips_bad = arguments.boolean("skip_bad_records")?.unwrap_or(false);
            Ok(Arc::new(FilesTable::from(
                Listing::new(arguments.text("path")?, layout).skip_bad_records(skips_bad),
            )))
        },
    );
    TableFunction::register(ctx, "walk_files", &["path", "one_file_system"], |arguments| {
        let stays = arguments.boolean("one_file_system")?.unwrap_or(false);
        Ok(Arc::new(FilesTable::from(Walk::new(arguments.text("path")?).one_file_system(stays))))
    });
    TableFunction::register(ctx, "bucket_files", &["url"], |arguments| {
        Ok(Arc::new(FilesTable::bucket(arguments.text("url")?)))
    });
}
